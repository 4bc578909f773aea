"""Writes the SlurmBridge of an attached site, and the Secret with its keys."""

import asyncio
import base64
import contextlib

import pydantic

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client, NotFound
from sluice.core.resources import kinds
from sluice.core.resources.bridges import Backend, SlurmBridge, SlurmBridgeStatus, SshAccess
from sluice.core.resources.kinds import Json, Key
from vkubelet.attaching.sites import Site

_MANAGER = "sluice-attach"
_READY_SECONDS = 60
_BACKEND_ADVICE = {
    "name": "--backend must be auto, commands, pyslurm or rest.",
    "url": "--rest-url must be https://HOST:PORT, http://HOST:PORT or unix:/PATH.",
    "tokenFile": "--token-file must be a path on the login node that starts with / or ~/.",
}


def backend(name: str | None, url: str | None, token_file: str | None) -> Backend | None:
    """From the command line's flags. With none, a SlurmBridge keeps the one that it has."""
    if name is None and url is None and token_file is None:
        return None
    name = (name or "rest").capitalize()
    try:
        chosen = Backend.model_validate({"name": name, "url": url, "tokenFile": token_file})
    except pydantic.ValidationError as error:
        # Not the value itself, which may be a token or hold a password.
        raise SluiceError(_BACKEND_ADVICE[str(error.errors()[0]["loc"][0])]) from None
    if name == "Rest" and not url:
        raise SluiceError("Say where slurmrestd is, with --rest-url.")
    if name != "Rest" and (url or token_file):
        raise SluiceError("--rest-url and --token-file are only for --backend rest.")
    return chosen


def access(site: Site, key: Key) -> Json:
    hops = [
        {
            "address": hop.address,
            "port": hop.port,
            "user": hop.user,
            "hostKey": hop.host_keys[0],
            "keyEntry": f"key-{n}",
        }
        for n, hop in enumerate(site.hops)
    ]
    fields = {
        "hops": hops,
        "keySecretRef": {"name": f"{key.name}-ssh"},
        "backend": site.backend,
        "python": site.facts["python"],
        "requestsPerMinute": site.requests_per_minute,
    }
    try:
        return SshAccess.model_validate(fields).to_json()
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise SluiceError(
            f"{first['input']!r} cannot be spec.ssh's {first['loc'][-1]}: {first['msg']}."
        ) from None


async def register(api: Client, key: Key, site: Site, spec: Json) -> Json:
    """Attaching again changes the login and the options given, and keeps the rest of the policy."""
    try:
        others = {Key.of(body): body for body in await api.items(SlurmBridge.KIND)}
    except NotFound:
        raise SluiceError(
            "The cluster has no SlurmBridge kind. Run `kubectl apply -k config`."
        ) from None
    secret = await api.find(kinds.SECRET, key.sibling(f"{key.name}-ssh"))
    if secret and names.BRIDGE_LABEL not in secret["metadata"].get("labels", {}):
        raise SluiceError(
            f"Secret {Key.of(secret)} exists, and is not Sluice's. Pass another --name."
        )
    if old := others.pop(key, None):
        _require_same_login(old, site, key)
        patch = {"spec": {**spec, "ssh": {"requestsPerMinute": None, **spec["ssh"]}}}
        if site.backend:
            patch["spec"]["ssh"]["backend"] = site.backend.model_dump(by_alias=True)
        await _save_keys(api, key, site, old)
        return await api.patch(SlurmBridge.KIND, key, patch)
    spec["pods"].setdefault("accounts", {key.namespace: site.facts["account"]})
    # Or pods that run on another cluster today would begin to land on this one.
    spec |= {"onlyWhenSelected": True} if others else {}
    await _save_keys(api, key, site, None)
    try:
        body = await api.create(SlurmBridge.KIND, {"metadata": key._asdict(), "spec": spec})
    except ApiError:
        await api.delete(kinds.SECRET, key.sibling(f"{key.name}-ssh"))
        raise
    await _save_keys(api, key, site, body)
    return body


async def await_connection(api: Client, key: Key) -> SlurmBridgeStatus:
    why = "The virtual kubelet has not seen it. Check that `sluice vkubelet` runs."
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_READY_SECONDS):
            while True:
                bridge = SlurmBridge.model_validate(await api.get(SlurmBridge.KIND, key))
                ready = bridge.status.condition("Ready")
                if ready and ready.observed_generation == bridge.metadata.generation:
                    if ready.status == "True":
                        return bridge.status
                    why = ready.message
                await asyncio.sleep(0.2)
    raise SluiceError(f"SlurmBridge {key} is written, but not connected yet. {why}")


def _require_same_login(old: Json, site: Site, key: Key) -> None:
    """Another site has none of the records of this one's pods."""
    before, last = old["spec"].get("ssh", {}).get("hops", [{}]), site.hops[-1]
    same_host = (
        before[-1].get("address") == last.address or before[-1].get("hostKey") in last.host_keys
    )
    if not same_host or before[-1]["user"] != last.user or "deletionTimestamp" in old["metadata"]:
        raise SluiceError(
            f"SlurmBridge {key} exists, and is not this account's. Pass another --name."
        )
    pinned = {(hop["address"], hop["port"]): (hop["hostKey"],) for hop in before}
    for hop, known in zip(site.hops, site.vouched, strict=True):
        if not known and pinned.get((hop.address, hop.port), hop.host_keys) != hop.host_keys:
            raise SluiceError(
                f"{hop.address} has another host key than SlurmBridge {key} pins. If the site has "
                "announced it, add it to known_hosts."
            )


async def _save_keys(api: Client, key: Key, site: Site, bridge: Json | None) -> None:
    """Once the SlurmBridge exists it owns the Secret, so the keys go when it does."""
    metadata: Json = {
        **key.sibling(f"{key.name}-ssh")._asdict(),
        "labels": {names.BRIDGE_LABEL: key.name},
    }
    if bridge:
        owner = SlurmBridge.KIND.reference(key.name, bridge["metadata"]["uid"])
        metadata["ownerReferences"] = [owner]
    data = {
        f"key-{n}": base64.b64encode(hop.private_keys[0].encode()).decode()
        for n, hop in enumerate(site.hops)
    }
    await api.apply(kinds.SECRET, {"metadata": metadata, "data": data}, manager=_MANAGER)
