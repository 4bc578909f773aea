"""The parts of an image's name, and the names of the processors that images are for."""

from __future__ import annotations

import re
from typing import NamedTuple

HUB = "docker.io"
# As images and Kubernetes name each machine that uname can give.
ARCHITECTURES = {
    "x86_64": "amd64",
    "aarch64": "arm64",
    "armv7l": "arm",
    "i686": "386",
    "loongarch64": "loong64",
    **{name: name for name in ("ppc64le", "riscv64", "s390x")},
}
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_LABEL = r"[a-zA-Z0-9](?:[-a-zA-Z0-9]*[a-zA-Z0-9])?"
_HOST = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[a-fA-F0-9:]+\])(?::\d+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = (
    rf"((?:{_HOST}/)?{_PART}(?:/{_PART})*)(?::(\w[-.\w]{{0,127}}))?(?:@(\w+:[0-9a-f]{{32,}}))?"
)


class Name(NamedTuple):
    host: str
    path: str
    # A digest, or else a tag.
    version: str

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"


def parse(image: str) -> Name | None:
    found = re.fullmatch(_REFERENCE, image, re.ASCII) if len(image) <= 512 else None
    if found is None:
        return None
    host, slash, path = found[1].partition("/")
    if not (slash and (set(host) & set(".:") or host == "localhost" or host != host.lower())):
        host, path = HUB, found[1]
    host = canonical_host(host)
    official = "library/" if host == HUB and "/" not in path else ""
    return Name(host, official + path, found[3] or found[2] or "latest")


def canonical_host(host: str) -> str:
    return HUB if host.lower() in _HUB_ALIASES else host.lower()


def is_local(image: str) -> bool:
    """Whether it is the path of a SIF file."""
    return image.startswith("/")
