"""Reads people's public keys. Only a key's type and numbers are ever passed on."""

import base64
import contextlib
import re

from cryptography import exceptions
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sluice.core.errors import SluiceError
from sluice.core.resources.leases import MAX_KEY_LENGTH
from slurm_bridge import texts

MAX_FILE_BYTES = 1 << 17
_MIN_RSA_BITS = 2048
_TYPE = re.compile(
    r"ssh-(ed25519|rsa)|ecdsa-sha2-nistp(256|384|521)"
    r"|sk-(ssh-ed25519|ecdsa-sha2-nistp256)@openssh\.com"
)
_PRIVATE = re.compile(r"BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File", re.IGNORECASE)
# What PuTTY's "Save public key" and `ssh-keygen -e` write (RFC 4716).
_BEGIN, _END = "---- begin ssh2 public key ----", "---- end ssh2 public key ----"
_REMEDY = "Give an Ed25519, ECDSA or RSA public key, as in ~/.ssh/id_ed25519.pub."


class InvalidKey(SluiceError):
    """Its message never quotes the text, which may be a secret."""


def parse(text: str) -> str:
    """One key, as `TYPE BASE64`."""
    found = parse_all(text)
    if len(found) > 1:
        raise InvalidKey(f"It holds {len(found)} keys. Give each an entry of its own.")
    return found[0]


def read(data: bytes) -> list[str]:
    if len(data) > MAX_FILE_BYTES:
        raise InvalidKey(f"It is larger than {MAX_FILE_BYTES >> 10} KiB. {_REMEDY}")
    return parse_all(texts.decode(data))


def parse_all(text: str) -> list[str]:
    if _PRIVATE.search(text):
        raise InvalidKey(f"It is a private key, which must stay with its owner. {_REMEDY}")
    lines = [" ".join(line.split()) for line in text.replace("\ufeff", "").splitlines()]
    waiting = [(n, line) for n, line in enumerate(lines, 1) if line and line[0] != "#"][::-1]
    found = []
    while waiting:
        number, line = waiting.pop()
        if line.lower() == _BEGIN:
            found.append(_checked(_block(waiting), number))
            continue
        kind, *words = line.split()
        if not _TYPE.fullmatch(kind.lower()):
            raise InvalidKey(
                f"Line {number} does not begin with a known type of key, and options and "
                f"certificates are not taken. {_REMEDY}"
            )
        encoded = words[0] if words else ""
        # An editor or a mail program may have wrapped it.
        while len(words) < 2 and waiting and len(encoded) < MAX_KEY_LENGTH and not _load(encoded):
            words = waiting.pop()[1].split()
            encoded += words[0]
        found.append(_checked(encoded, number))
    if not found:
        raise InvalidKey(f"It holds no key. {_REMEDY}")
    return list(dict.fromkeys(found))


def _block(waiting: list[tuple[int, str]]) -> str:
    parts, continued = [], False
    while waiting and (line := waiting.pop()[1]).lower() != _END:
        if not continued and ":" not in line:
            parts.append(line)
        continued = line.endswith("\\")
    return "".join(parts)


def _load(encoded: str) -> tuple[str, object] | None:
    with contextlib.suppress(ValueError, NotImplementedError, exceptions.UnsupportedAlgorithm):
        blob = base64.b64decode(encoded, validate=True)
        kind = blob[4 : 4 + int.from_bytes(blob[:4])].decode()
        line = f"{kind} {base64.b64encode(blob).decode()}"
        if _TYPE.fullmatch(kind) and len(line) <= MAX_KEY_LENGTH:
            return line, serialization.load_ssh_public_key(line.encode())
    return None


def _checked(encoded: str, number: int) -> str:
    if (loaded := _load(encoded)) is None:
        raise InvalidKey(f"The key in line {number} is cut short or damaged. Copy it again.")
    line, key = loaded
    if isinstance(key, rsa.RSAPublicKey) and key.key_size < _MIN_RSA_BITS:
        raise InvalidKey(
            f"The RSA key in line {number} has only {key.key_size} bits. "
            "Make another with `ssh-keygen -t ed25519`."
        )
    return line
