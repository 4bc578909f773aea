"""What each way of switching a machine must offer."""

import dataclasses
import enum
import urllib.parse
from collections.abc import Mapping
from typing import Protocol

from sluice.core.errors import SluiceError
from sluice.core.resources.power import Trust

LOGIN_REFUSED = "LoginRefused"


class PowerError(SluiceError):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Command(enum.StrEnum):
    """There is no graceful one. That goes by SSH, where the host key shows whom it reaches."""

    ON = "on"
    CUT = "cut"
    CYCLE = "cycle"


@dataclasses.dataclass(frozen=True)
class Reading:
    # None where there is no BMC to ask.
    on: bool | None
    # The machine's UUID, in each byte order that the BMC may mean.
    uuids: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Login:
    username: str
    password: str = dataclasses.field(repr=False)

    @classmethod
    def read(cls, secret: str, data: Mapping[str, bytes]) -> "Login":
        """An editor or `echo` ends a line, and Windows begins a file with a mark."""
        try:
            texts = [data[name].decode("utf-8-sig") for name in ("username", "password")]
        except (KeyError, UnicodeDecodeError):
            raise PowerError(
                "LoginMissing",
                f"There is no Secret {secret} with `username` and `password` in UTF-8. Create it, "
                "or correct spec.power.credentialsSecretRef.",
            ) from None
        return cls(texts[0].strip(), texts[1].rstrip("\r\n"))


@dataclasses.dataclass(frozen=True)
class Endpoint:
    address: str
    login: Login | None = None
    tls: Trust | None = None

    def parse(self) -> urllib.parse.SplitResult:
        try:
            url = urllib.parse.urlsplit(self.address)
            if url.port != 0 and (url.hostname or "").encode("idna"):
                return url
        except ValueError:
            pass
        raise self.invalid("it needs a host, and any port must be from 1 to 65535")

    def require_login(self) -> Login:
        if self.login is None:
            message = f"{self.address} needs a login. Set spec.power.credentialsSecretRef."
            raise PowerError("LoginMissing", message)
        return self.login

    def invalid(self, cause: str) -> PowerError:
        message = f"Cannot use {self.address}: {cause}. Correct spec.power.address."
        return PowerError("InvalidAddress", message)

    def unreachable(self, cause: str) -> PowerError:
        remedy = "Check the network, and spec.power.address."
        return PowerError("BMCUnreachable", f"Cannot reach {self.address}: {cause}. {remedy}")

    def refused_login(self) -> PowerError:
        remedy = "Correct the Secret, or let its account operate the power."
        return PowerError(LOGIN_REFUSED, f"{self.address} refuses the login. {remedy}")

    def failed(self, cause: str) -> PowerError:
        return PowerError("BMCFailed", f"{self.address} {cause}. See the BMC's own log.")


class Driver(Protocol):
    async def read(self) -> Reading: ...

    async def send(self, command: Command) -> None: ...
