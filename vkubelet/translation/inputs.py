"""What a translation may ask of the cluster."""

from typing import Protocol

from sluice.core.resources.kinds import Json, Kind


class Missing(Exception):
    """Something that the pod needs does not exist yet. The message is the kubelet's."""


class Refusal(Exception):
    """The pod can never run here. The message names the cause and the remedy."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Inputs(Protocol):
    """Of one pod. Names are in its namespace."""

    async def find(self, kind: Kind, name: str) -> Json | None: ...

    async def token(self, audience: str, seconds: int) -> str:
        """May raise Missing."""

    async def services(self) -> list[Json]:
        """Those of the namespace."""

    async def api_server(self) -> tuple[str, int] | None: ...
