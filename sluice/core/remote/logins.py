"""SSH keys, and logins to Hosts. Everything here blocks."""

import base64
import contextlib
import dataclasses
import hashlib
import io
import socket
import subprocess
from collections.abc import Iterator

import paramiko

from sluice.core.errors import SluiceError

TIMEOUT = 10
LINK_ERRORS = (OSError, EOFError, paramiko.SSHException)
_ALGORITHMS = {"ssh-rsa": ("rsa-sha2-512", "rsa-sha2-256")}


class SshError(SluiceError):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class WrongHostKey(Exception):
    """The text is the key that was offered."""


@dataclasses.dataclass(frozen=True)
class Login:
    transport: paramiko.Transport
    host_key: str


@contextlib.contextmanager
def log_in(
    address: tuple[str, int], user: str, key: paramiko.PKey, host_key: str | None
) -> Iterator[Login]:
    """With no host key, whichever is offered is taken. Each step has a timeout."""
    with socket.create_connection(address, TIMEOUT) as link, paramiko.Transport(link) as transport:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _negotiate(transport, host_key)
        met = transport.get_remote_server_key()
        offered = f"{met.get_name()} {met.get_base64()}"
        if host_key not in (None, offered):
            raise WrongHostKey(offered)
        if transport.auth_publickey(user, key):
            raise paramiko.AuthenticationException("It wants a second factor")
        yield Login(transport, offered)


def cannot_reach(address: str, port: int, error: BaseException) -> str:
    cause = getattr(error, "strerror", None) or str(error) or "the connection was closed"
    return f"Cannot reach {address} port {port} by SSH: {cause}"


def tidy_key(data: bytes) -> str:
    """OpenSSH rejects a key with CRLF, a BOM, or no final newline."""
    lines = data.decode("utf-8-sig", errors="replace").splitlines()
    return "".join(f"{line.strip()}\n" for line in lines if line.strip())


def fingerprint(key: str) -> str:
    digest = hashlib.sha256(base64.b64decode(key.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def run_openssh(*argv: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(argv, input=stdin, capture_output=True, errors="replace", timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SluiceError(f"Cannot run {argv[0]}: {error}. Install OpenSSH's client.") from None


def known_keys(name: str, known_hosts: str, marker: str = "") -> list[str]:
    """A host's keys in the text of a known_hosts file, whose names may be hashed or patterns.

    With a marker, such as @cert-authority, those of the lines that have it.
    """
    found = run_openssh("ssh-keygen", "-F", name, "-f", "/dev/stdin", stdin=known_hosts)
    lines = [line for line in found.stdout.splitlines() if line.startswith(marker)]
    rows = [line.removeprefix(marker).split() for line in lines]
    return [" ".join(row[1:3]) for row in rows if len(row) > 2 and row[0][0] not in "#@"]


def load_private_key(text: str) -> paramiko.PKey:
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        # paramiko's parsers fail in many ways on a key of another type.
        with contextlib.suppress(Exception):
            return kind.from_private_key(io.StringIO(text))
    raise SshError(
        "InvalidKey",
        "The Secret holds no private key that can be used. "
        "Store an Ed25519, ECDSA or RSA key in OpenSSH format, without a passphrase.",
    )


def _negotiate(transport: paramiko.Transport, host_key: str | None) -> None:
    """Ask for a host key of the type that is pinned, if any is."""
    options, kind = transport.get_security_options(), (host_key or "").partition(" ")[0]
    wanted = _ALGORITHMS.get(kind, (kind,))
    options.key_types = [name for name in options.key_types if name in wanted] or options.key_types
    transport.start_client(timeout=TIMEOUT)
