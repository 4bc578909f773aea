"""How the dashboard is run."""

import dataclasses
import ipaddress
import pathlib

from sluice.core.control.ports import Address
from sluice.core.kube.credentials import Credentials


@dataclasses.dataclass(frozen=True)
class Settings:
    credentials: Credentials
    """With `bearer`, only its server and authority are used."""
    address: Address
    namespace: str
    """The pool's."""
    bearer: bool = False
    names: tuple[str, ...] = ()
    """What browsers call the server, besides loopback's names."""
    certificates: pathlib.Path | None = None
    health: Address | None = None
    in_lab: bool = False
    """The bridges can then be reached only from the lab's network."""

    @property
    def on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.address.host).is_loopback
        except ValueError:
            return self.address.host.lower() == "localhost"

    @property
    def encrypted(self) -> bool:
        return bool(self.certificates) or not self.on_loopback

    @property
    def known_names(self) -> list[str]:
        own = [self.address.host] if self.on_loopback else []
        names = (*self.names, *own, "localhost", "127.0.0.1", "::1")
        return list(dict.fromkeys(name.lower() for name in names))

    @property
    def url(self) -> str:
        name = self.known_names[0]
        host = f"[{name}]" if ":" in name else name
        return f"{'https' if self.encrypted else 'http'}://{host}:{self.address.port}/"
