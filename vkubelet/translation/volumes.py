"""A pod's volumes: the files of those that Kubernetes fills, and the paths of shared ones."""

import posixpath
from collections.abc import Iterable

from sluice.core import names
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Kind
from sluice.core.resources.pods import SharedPath
from slurm_bridge.runner import shapes
from slurm_bridge.runner.inputs import shared_paths
from vkubelet.translation import downward, security, sizes
from vkubelet.translation.inputs import Inputs, Missing, Refusal

Files = dict[str, shapes.File]
_ASK = "Ask the admin to add it to spec.pods.sharedPaths."


def claims_of(pod: Json) -> list[str]:
    return list(filter(None, (_claim_name(pod, x) for x in pod["spec"].get("volumes", ()))))


def homes(everyones: Iterable[Json], account: str | None) -> list[str]:
    """The account's folders that hold volumes on demand. No hostPath may show those."""
    notes = (volume["metadata"].get("annotations", {}) for volume in everyones)
    own = (x for x in notes if x.get(names.ACCOUNT_ANNOTATION) == account)
    paths = filter(None, (x.get(names.VOLUME_PATH_ANNOTATION) for x in own))
    return sorted({path.rsplit("/", 2)[0] for path in paths})


async def translate(
    pod: Json, volume: Json, account: str | None, allowed: list[SharedPath], inputs: Inputs
) -> shapes.Volume:
    grouped = security.has_volume_group(pod)
    folder: shapes.Volume = {"mode": 0o2777} if grouped else {}
    if "emptyDir" in volume:
        options = volume["emptyDir"]
        limit = int(sizes.quantity(options.get("sizeLimit", "0")))
        folder.update({"inMemory": options.get("medium") == "Memory", "sizeLimit": limit})
        if folder["inMemory"]:  # A kubelet mounts a tmpfs, whose root is sticky.
            folder["mode"] = folder.get("mode", 0o777) | 0o1000
        return folder
    for field in ("projected", "configMap", "secret", "downwardAPI"):
        if field in volume:
            sources = volume[field].get("sources") or [] if field == "projected" else [volume]
            files: Files = {}
            for source in sources:
                files |= await _files(pod, source, volume[field].get("defaultMode", 0o644), inputs)
            for file in files.values() if grouped else ():
                file["mode"] |= 0o440
            return folder | {"files": files}
    if _claim_name(pod, volume):
        return await _claimed(pod, volume, account, allowed, inputs)
    return _shared(volume, allowed)


async def _files(pod: Json, source: Json, mode: int, inputs: Inputs) -> Files:
    if "configMap" in source:
        return await _keys(kinds.CONFIG_MAP, source["configMap"], mode, inputs)
    if "secret" in source:
        return await _keys(kinds.SECRET, source["secret"], mode, inputs)
    if wanted := source.get("serviceAccountToken"):
        token = await inputs.token(wanted.get("audience", ""), wanted["expirationSeconds"])
        private = security.has_volume_group(pod) or security.has_one_user(pod)
        return _file(wanted, 0o600 if private else mode, {"text": token})
    files: Files = {}
    for item in source.get("downwardAPI", {}).get("items", []):
        files |= _file(item, mode, downward.value(pod, item))
    return files


async def _keys(kind: Kind, source: Json, mode: int, inputs: Inputs) -> Files:
    name = source.get("secretName") or source.get("name", "")
    body = await inputs.find(kind, name)
    if body is None and not source.get("optional"):
        raise Missing(f'{kind.name.lower()} "{name}" not found')
    text, binary = (body or {}).get("data", {}), (body or {}).get("binaryData", {})
    if kind == kinds.SECRET:
        text, binary = {}, text
    values: dict[str, shapes.Value] = {key: {"text": data} for key, data in text.items()}
    values.update({key: {"base64": data} for key, data in binary.items()})
    files: Files = {}
    for item in source.get("items") or [{"key": key, "path": key} for key in values]:
        if item["key"] in values:
            files |= _file(item, mode, values[item["key"]])
        elif not source.get("optional"):
            raise Missing(f'{kind.name.lower()} "{name}" has no key {item["key"]}')
    return files


def _file(item: Json, mode: int, value: shapes.Value) -> Files:
    return {posixpath.normpath(item["path"]): {"mode": item.get("mode", mode), "value": value}}


def _claim_name(pod: Json, volume: Json) -> str:
    if "ephemeral" in volume:
        return f"{pod['metadata']['name']}-{volume['name']}"
    return str(volume.get("persistentVolumeClaim", {}).get("claimName", ""))


async def _claimed(
    pod: Json, volume: Json, account: str | None, allowed: list[SharedPath], inputs: Inputs
) -> shapes.Volume:
    source, name = volume.get("persistentVolumeClaim", {}), _claim_name(pod, volume)
    claim = await inputs.find(kinds.VOLUME_CLAIM, name) or {}
    owners = [owner["uid"] for owner in claim.get("metadata", {}).get("ownerReferences", [])]
    if claim and "ephemeral" in volume and pod["metadata"]["uid"] not in owners:
        raise Missing(f"PVC {name} was not created for this pod")
    bound = claim.get("status", {}).get("phase") == "Bound"
    found = (
        await inputs.find(kinds.PERSISTENT_VOLUME, claim["spec"]["volumeName"]) if bound else None
    )
    # A claim can name any volume, so only the volume's own word counts.
    if not found or found["spec"].get("claimRef", {}).get("uid") != claim["metadata"]["uid"]:
        raise Missing(f"PVC {name} is not bound" if claim else f'PVC "{name}" not found')
    notes = found["metadata"].get("annotations", {})
    if path := notes.get(names.VOLUME_PATH_ANNOTATION):
        if (owner := notes.get(names.ACCOUNT_ANNOTATION)) != account:
            remedy = "Run the pod as that account, or give it a claim of its own."
            raise Refusal("PathNotAllowed", f"PVC {name} is the account {owner}'s alone. {remedy}")
        read_only = bool(source.get("readOnly"))
        return {"path": path, "type": "Directory", "readOnly": read_only, "provisioned": True}
    result = _shared(found["spec"], allowed)
    result["readOnly"] |= bool(source.get("readOnly"))
    return result


def _shared(source: Json, allowed: list[SharedPath]) -> shapes.Volume:
    if "nfs" in source:
        path = _mounted_at(source["nfs"], allowed)
        read_only, kind = bool(source["nfs"].get("readOnly")), "Directory"
    elif place := source.get("hostPath") or source.get("local"):
        path = _plain(place["path"])
        read_only, kind = False, place.get("type", "") if "hostPath" in source else "Directory"
    else:
        message = "Only hostPath, local and NFS PersistentVolumes can be mounted on Slurm."
        raise Refusal("UnsupportedField", message)
    if not any(shared_paths.contains(rule.path, path) for rule in allowed):
        raise Refusal("PathNotAllowed", f"This namespace may not mount {path}. {_ASK}")
    return {"path": path, "type": kind, "readOnly": read_only}


def _mounted_at(nfs: Json, allowed: list[SharedPath]) -> str:
    path = _plain(nfs["path"])
    for rule in allowed:
        server, _, export = (rule.nfs or "").partition(":/")
        if server.lower() == nfs["server"].lower() and shared_paths.contains(f"/{export}", path):
            return _plain(f"{rule.path}/{posixpath.relpath(path, f'/{export}')}")
    raise Refusal("PathNotAllowed", f"No shared path has `nfs: {nfs['server']}:{path}`. {_ASK}")


def _plain(path: str) -> str:
    return posixpath.normpath(f"/{path.lstrip('/')}")
