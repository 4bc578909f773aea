"""The WireGuard network between Sites."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.core.resources import base

PublicKey = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]{43}=$")]


class WireGuard(base.Model):
    port: base.Port = 51820
    """The UDP port that this Site's Hosts listen on."""
    mtu: Annotated[int, Field(ge=1280, le=8920)] = 1420
    """The largest packet in a tunnel: 80 bytes less than the way to the other Sites carries."""
    install_packages: Literal["IfMissing", "Never"] = "IfMissing"
    """Whether Sluice may install WireGuard's programs on this Site's Hosts."""


class MeshStatus(base.Model):
    claim_id: str = Field(alias="claimID")
    """The claim that the tunnels belong to, and end with."""
    public_key: PublicKey | None = None
    """The Host's public key. Its private key never leaves it."""
    peers: int = 0
    """How many Hosts it should have a tunnel to."""
    admitted: bool = False
    """Whether enough of them answer for the Host to be bootstrapped."""
    reason: str = "Connecting"
    """Connected, or else the cause, as one word for programs."""
    message: str = ""
    """The cause and the remedy, for people."""
    settings: WireGuard | None = None
    """Its Site's settings as last seen, which stay in force if that Site is deleted."""

    @property
    def connected(self) -> bool:
        return self.reason == "Connected"

    @property
    def troubled(self) -> bool:
        """Whether it may need a person."""
        return self.reason not in ("Connected", "Connecting", "Installing")
