"""The WireGuard network between Sites."""

from sluice.resources import base


class WireGuard(base.Model):
    port: base.Port = 51820
    """The UDP port that this Site's Hosts listen on."""


class MeshStatus(base.Model):
    public_key: str
    """The Host's public key. Its private key never leaves it."""
