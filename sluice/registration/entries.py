"""A machine as a list, an inventory or a request names it, before anything has contacted it."""

import contextlib
import dataclasses
import ipaddress
import pathlib
import re

import pydantic

from sluice.core.errors import SluiceError
from sluice.core.resources import base

MAX_HOSTS = 4096
MAX_BYTES = 4 << 20
TOO_MANY = f"That is over {MAX_HOSTS} hosts. Take them in parts."

_DNS_NAME = re.compile(r"([a-z0-9][-a-z0-9]{0,62}\.)*[a-z0-9][-a-z0-9]{0,62}\.?")
# The resolver reads `7`, `10.1` and `010.0.0.1` as addresses that nobody meant.
_NUMERIC = re.compile(r"(.*\.)?(0x[0-9a-f]*|[0-9]+)\.?")
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_USER = pydantic.TypeAdapter(base.UnixName)


@dataclasses.dataclass(frozen=True)
class Entry:
    address: str
    port: int
    user: str
    # The Host's name. With none, it takes the machine's own.
    name: str | None = None
    labels: dict[str, str] = dataclasses.field(default_factory=dict)
    # Why it cannot even be contacted.
    objection: str = ""

    @property
    def title(self) -> str:
        return self.name or self.address


def entry(address: str, port: str | int, user: str, *, alias: str | None = None) -> Entry:
    """The Host is named for the first part of the alias, or else of the address."""
    if not re.fullmatch(r"[0-9]{1,5}", str(port)) or not 1 <= int(port) <= 65535:
        raise SluiceError(f"{str(port)[:20]!r} is not a port. Give a number from 1 to 65535.")
    address, known_as = _address(address), (alias or address).lower()
    name = None if ip_address(known_as) else host_name(known_as.split(".")[0].replace("_", "-"))
    return Entry(address, int(port), account(user), name)


def account(text: str) -> str:
    if ":" in text:
        raise SluiceError("Sluice logs in with a key. Leave out the password after the account.")
    try:
        return _USER.validate_python(text)
    except pydantic.ValidationError:
        raise SluiceError(f"{text[:64]!r} is not an account's name. Correct it.") from None


def host_name(text: str) -> str:
    if not _NAME.fullmatch(text.lower()):
        raise SluiceError(
            f"{text[:80]!r} cannot be a Host's name. Use up to 63 letters, digits and hyphens."
        )
    return text.lower()


def ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with contextlib.suppress(ValueError):
        found = ipaddress.ip_address(text)
        return getattr(found, "ipv4_mapped", None) or found
    return None


def is_local(address: str) -> bool:
    """Whether it means something else on each machine."""
    if ip := ip_address(address):
        return ip.is_loopback or ip.is_link_local or ip.is_unspecified or ip.is_multicast
    return address.rpartition(".")[2] == "localhost"


def read_text(file: pathlib.Path, *, strict: bool = True) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise SluiceError(f"{file} exceeds {MAX_BYTES >> 20} MiB. Split it.")
        return re.sub("\r\n?", "\n", data.decode("utf-8-sig", "strict" if strict else "replace"))
    except OSError as error:
        raise SluiceError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise SluiceError(f"{file} is not UTF-8 text. Save it as that.") from None


def _address(text: str) -> str:
    lower = text.lower()
    if "%" not in text and (found := ip_address(text)):
        return str(found)
    if len(text) <= 253 and _DNS_NAME.fullmatch(lower) and not _NUMERIC.fullmatch(lower):
        return lower.removesuffix(".")
    remedy = "For a subnet, give a range such as 10.0.0.[1-254]" if "/" in text else "Correct it"
    raise SluiceError(f"{text[:80]!r} is not a host name or an IP address. {remedy}.")
