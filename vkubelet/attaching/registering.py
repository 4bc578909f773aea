"""Writes the SlurmBridge of an attached site, and the Secret with its keys."""

import asyncio
import base64
import contextlib
from collections.abc import Sequence

import pydantic

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client, NotFound, merge_patch
from sluice.core.resources import kinds
from sluice.core.resources.bridges import Backend, SlurmBridge, SlurmBridgeStatus, SshHop
from sluice.core.resources.kinds import Json, Key
from vkubelet.attaching import keys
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


def merged(old: Json, changes: Json) -> Json:
    """As by a merge patch."""
    found = dict(old)
    for name, value in changes.items():
        found[name] = merged(old.get(name, {}), value) if isinstance(value, dict) else value
    return {name: value for name, value in found.items() if value is not None}


async def find(
    api: Client, namespace: str, name: str | None, login: str, cluster: str | None
) -> Json | None:
    """The SlurmBridge with this name or, with no name, the only one that has this login."""
    if name:
        return await api.find(SlurmBridge.KIND, Key(namespace, name))
    try:
        found = await api.items(SlurmBridge.KIND, namespace)
    except NotFound:
        return None
    found = [x for x in found if _login_of(x) == login]
    found = [x for x in found if cluster in (None, x["spec"]["ssh"].get("cluster"))]
    return found[0] if len(found) == 1 else None


def _login_of(bridge: Json) -> str:
    match bridge["spec"].get("ssh"):
        case {"person": {"login": str(login)}}:
            return login
        case {"hops": [*_, last]}:
            return f"{last['user']}@{last['address']}"
    return ""


def require_same_site(old: Json, site: Site, login: str, hops: Sequence[keys.Hop]) -> None:
    """Another has none of the records of this one's pods, which would run twice or be lost."""
    before = _places(old)
    if identity := old["spec"].get("ssh", {}).get("identity"):
        same = identity == site.identity
    else:
        same = _login_of(old) == login or bool(
            before
            and hops
            and before[-1].user == hops[-1].place.user
            and before[-1].host_key in keys.host_keys(hops[-1].place)
        )
    if not same:
        records = f" Its records are with {identity}, and this is {site.identity}."
        raise SluiceError(
            f"SlurmBridge {Key.of(old)} exists, and is not this account's."
            f"{records if identity else ''} Pass another --name."
        )


def with_pins(hops: Sequence[keys.Hop], old: Json | None) -> list[keys.Hop]:
    """A host that known_hosts does not have must still offer the key that was pinned."""
    pinned = {(place.address, place.port): place for place in _places(old)}
    found = []
    for hop in hops:
        before = pinned.get((hop.place.address, hop.place.port))
        if before and not keys.is_pinned(hop.place):
            own = {"user": hop.place.user, "key_entry": hop.place.key_entry}
            found.append(keys.Hop(before.model_copy(update=own), hop.keys))
        else:
            found.append(hop)
    return found


def _places(bridge: Json | None) -> list[SshHop]:
    hops = bridge["spec"].get("ssh", {}).get("hops", []) if bridge else []
    return [SshHop.model_validate(hop) for hop in hops]


def by_keys(key: Key, hops: Sequence[keys.Hop]) -> Json:
    places = [hop.place.to_json() for hop in hops]
    return {"hops": places, "keySecretRef": {"name": _secret_of(key).name}, "person": None}


async def register(
    api: Client, key: Key, old: Json | None, changes: Json, hops: Sequence[keys.Hop]
) -> Json:
    """With no hops, no key is stored, and those of an earlier time are removed."""
    needed = hops or _places(old)
    secret = await api.find(kinds.SECRET, _secret_of(key)) if needed else None
    foreign = secret and names.BRIDGE_LABEL not in secret["metadata"].get("labels", {})
    if foreign and hops:
        message = f"Secret {_secret_of(key)} exists, and is not Sluice's. Pass another --name."
        raise SluiceError(message)
    if hops:
        await _save_keys(api, key, hops, old)
    if old:
        patch = merge_patch(old, merged(old, changes))
        same = {"uid": old["metadata"]["uid"], **patch.get("metadata", {})}
        body = await api.patch(SlurmBridge.KIND, key, patch | {"metadata": same})
        if secret and not hops and not foreign:
            await api.delete(kinds.SECRET, _secret_of(key))
        return body
    try:
        body = merged({"metadata": key._asdict()}, changes)
        body = await api.create(SlurmBridge.KIND, body)
    except ApiError:
        if hops:
            await api.delete(kinds.SECRET, _secret_of(key))
        raise
    if hops:
        await _save_keys(api, key, hops, body)
    return body


async def has_company(api: Client) -> bool:
    """Whether there is a Slurm cluster already. Who may not look must assume so."""
    try:
        return bool(await api.items(SlurmBridge.KIND))
    except ApiError:
        return True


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


def _secret_of(key: Key) -> Key:
    return key.sibling(f"{key.name}-ssh")


async def _save_keys(api: Client, key: Key, hops: Sequence[keys.Hop], bridge: Json | None) -> None:
    """Once the SlurmBridge exists it owns the Secret, so the keys go when it does."""
    metadata: Json = {**_secret_of(key)._asdict(), "labels": {names.BRIDGE_LABEL: key.name}}
    if bridge:
        owner = SlurmBridge.KIND.reference(key.name, bridge["metadata"]["uid"])
        metadata["ownerReferences"] = [owner]
    data = {
        hop.place.key_entry + suffix: base64.b64encode(text.encode()).decode()
        for hop in hops
        # Also an empty certificate, which takes the place of one that somebody has renewed.
        for suffix, text in zip(("", keys.CERTIFICATE_SUFFIX), hop.keys[0], strict=True)
    }
    await api.apply(kinds.SECRET, {"metadata": metadata, "data": data}, manager=_MANAGER)
