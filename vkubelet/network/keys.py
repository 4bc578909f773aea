"""The two keys that sign tickets. Each is in a Secret of its own, as only one goes to nodes."""

import contextlib
import json
import secrets
from typing import NamedTuple

from sluice.core.kube.client import Client, Conflict
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.runner.network import lines

PODS_SECRET, GATEWAYS_SECRET = "sluice-directory", "sluice-gateway"
ENTRY = "key"


class Keys(NamedTuple):
    pods: str
    gateways: str

    @classmethod
    async def load(cls, api: Client, namespace: str) -> "Keys":
        """It makes those that are missing."""
        found = []
        for key in (Key(namespace, PODS_SECRET), Key(namespace, GATEWAYS_SECRET)):
            while (data := await api.read_secret(key)) is None:
                body = {"metadata": key._asdict(), "stringData": {ENTRY: secrets.token_hex(32)}}
                with contextlib.suppress(Conflict):
                    await api.create(kinds.SECRET, body)
            found.append(data[ENTRY].decode())
        return cls(*found)

    def of(self, pod: Json) -> str:
        return lines.sign(self.pods, ticket_of(pod))


def ticket_of(pod: Json) -> str:
    """With which a pod opens its session."""
    return json.dumps({"pod": identity_of(pod)})


def identity_of(pod: Json) -> list[str]:
    return [*Key.of(pod), pod["metadata"]["uid"]]
