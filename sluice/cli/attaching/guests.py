"""For a cluster with no Sluice: the least that pods need, and a virtual kubelet in this process."""

import asyncio
import contextlib
import hashlib
import socket
import urllib.parse

import yaml

from sluice.core import names, shipped
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key, Kind
from vkubelet.api import webhooks
from vkubelet.api.certificates import Listener

_PARTS = {kinds.CRD: "crd/sluice.dev_slurmbridges.yaml", kinds.RUNTIME_CLASS: "runtimeclass.yaml"}
_MANAGER = "sluice-attach"
_PREFIX = "guest-"
_ESTABLISHED_SECONDS = 30


async def is_installed(api: Client) -> bool:
    """Every other virtual kubelet registers a webhook. One that has not yet has its Deployment."""
    selector = "app.kubernetes.io/name=sluice-vkubelet"
    try:
        return bool(
            await api.find(kinds.MUTATING_WEBHOOKS, Key("", webhooks.NAME))
            or await api.items(kinds.DEPLOYMENT, labelSelector=selector)
        )
    except ApiError as error:
        # Who may not look could not run a virtual kubelet either.
        if error.status == 403:
            return True
        raise


async def install(api: Client, *, upgrade: bool) -> list[tuple[Kind, Key]]:
    """Return what the cluster did not have."""
    added = []
    for kind, file in _PARTS.items():
        body = yaml.safe_load((shipped.CONFIG / file).read_text())
        if new := not await api.find(kind, key := Key.of(body)):
            added.append((kind, key))
        if new or upgrade:
            await api.apply(kind, body, manager=_MANAGER)
        with contextlib.suppress(TimeoutError):  # Then the next request says what is wrong.
            async with asyncio.timeout(_ESTABLISHED_SECONDS if kind is kinds.CRD else 0):
                while not bodies.is_true(await api.get(kind, key), "Established"):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
    return added


def shard(bridge: Key) -> str:
    """It serves only this SlurmBridge, so each person can run one for their own."""
    return _PREFIX + hashlib.sha256(str(bridge).encode()).hexdigest()[:16]


def labels(bridge: Key, old: Json | None, *, guest: bool) -> Json:
    if guest:
        return {names.WATCH_FILTER_LABEL: shard(bridge)}
    before = old["metadata"].get("labels", {}).get(names.WATCH_FILTER_LABEL) if old else None
    return {names.WATCH_FILTER_LABEL: None} if before == shard(bridge) else {}


def listener(api: Client) -> Listener:
    """On the address that faces the API server, which may be able to call back for logs."""
    server = urllib.parse.urlsplit(api.credentials.server)
    found = socket.getaddrinfo(server.hostname, server.port or 443, type=socket.SOCK_DGRAM)
    family, *_, address = min(found)  # IPv4 first.
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)  # This sends nothing.
        with socket.create_server((probe.getsockname()[0], 0), family=family) as free:
            return Listener(*free.getsockname()[:2])
