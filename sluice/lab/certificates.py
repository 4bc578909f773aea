"""The lab's certificate authority, which signs for every part of it."""

import pathlib
from collections.abc import Sequence

from sluice.core import pki
from sluice.lab import layout

CA = layout.PKI / "ca.crt"
CA_KEY = layout.PKI / "ca.key"


def create_authority() -> None:
    save("ca", pki.new_authority(layout.NAME))


def authority() -> pki.KeyPair:
    return pki.KeyPair(CA.read_text(), CA_KEY.read_text())


def issue(
    name: str, *, group: str | None = None, serves: Sequence[str] = ()
) -> tuple[pathlib.Path, pathlib.Path]:
    """Return the files of a new certificate and its key."""
    return save(name, pki.issue(authority(), name, group=group, serves=serves))


def save(name: str, pair: pki.KeyPair) -> tuple[pathlib.Path, pathlib.Path]:
    layout.PKI.mkdir(exist_ok=True)
    certificate, key = layout.PKI / f"{name}.crt", layout.PKI / f"{name}.key"
    certificate.write_text(pair.certificate)
    key.write_text(pair.key)
    return certificate, key
