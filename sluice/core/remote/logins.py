"""SSH keys, and logins through jump hosts. Everything here blocks."""

import base64
import contextlib
import dataclasses
import hashlib
import io
import socket
import subprocess
from collections.abc import Iterator, Sequence

import paramiko

from sluice.core.errors import SluiceError

TIMEOUT = 10
LINK_ERRORS = (OSError, EOFError, paramiko.SSHException)
_ALGORITHMS = {"ssh-rsa": ("rsa-sha2-512", "rsa-sha2-256")}


class SshError(SluiceError):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class WrongHostKey(SshError):
    def __init__(self, hop: "Hop", offered: str) -> None:
        super().__init__(
            "HostKeyChanged",
            f"{hop.address} offers the host key {fingerprint(offered)}, but "
            f"{fingerprint(hop.host_keys[0])} is known. If the site has announced a new key, put "
            "that in known_hosts, and run `sluice attach` again",
        )
        self.offered = offered


@dataclasses.dataclass(frozen=True)
class Hop:
    address: str
    port: int
    user: str
    # Any of each will do. With no host key, whichever is offered is taken.
    private_keys: tuple[str, ...] = dataclasses.field(repr=False)
    host_keys: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Login:
    transport: paramiko.Transport
    # Each with the one private key that worked, and the host key that was offered.
    hops: list[Hop]


@contextlib.contextmanager
def log_in(hops: Sequence[Hop]) -> Iterator[Login]:
    """To the last hop, through the others. Each step has a timeout."""
    with contextlib.ExitStack() as stack:
        transports: list[paramiko.Transport] = []
        used = []
        for hop in hops:
            try:
                link = _dial(hop, transports[-1] if transports else None)
                stack.callback(link.close)
                transports.append(stack.enter_context(paramiko.Transport(link)))
                _negotiate(transports[-1], hop.host_keys)
                used.append(_authenticate(transports[-1], hop))
            except LINK_ERRORS as error:
                raise SshError("Unreachable", cannot_reach(hop.address, hop.port, error)) from error
        yield Login(transports[-1], used)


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


def known_keys(name: str, known_hosts: str) -> list[str]:
    """A host's keys in the text of a known_hosts file, whose names may be hashed or patterns."""
    found = run_openssh("ssh-keygen", "-F", name, "-f", "/dev/stdin", stdin=known_hosts)
    rows = [line.split() for line in found.stdout.splitlines() if line[:1] not in "#@"]
    return [" ".join(row[1:3]) for row in rows if len(row) > 2]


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


def _dial(hop: Hop, through: paramiko.Transport | None) -> socket.socket | paramiko.Channel:
    if through:
        return through.open_channel(
            "direct-tcpip", (hop.address, hop.port), ("", 0), timeout=TIMEOUT
        )
    link = socket.create_connection((hop.address, hop.port), TIMEOUT)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _negotiate(transport: paramiko.Transport, host_keys: Sequence[str]) -> None:
    """Ask for a host key of a type that is pinned, if any is."""
    options = transport.get_security_options()
    kinds = (key.split()[0] for key in host_keys)
    wanted = [name for kind in kinds for name in _ALGORITHMS.get(kind, (kind,))]
    options.key_types = [name for name in options.key_types if name in wanted] or options.key_types
    transport.start_client(timeout=TIMEOUT)


def _authenticate(transport: paramiko.Transport, hop: Hop) -> Hop:
    host_key = transport.get_remote_server_key()
    offered = f"{host_key.get_name()} {host_key.get_base64()}"
    if hop.host_keys and offered not in hop.host_keys:
        raise WrongHostKey(hop, offered)
    for key in hop.private_keys:
        try:
            further = transport.auth_publickey(hop.user, load_private_key(key))
        except paramiko.AuthenticationException as error:
            # paramiko says this of a slow or broken login too.
            if not transport.is_active() or "timeout" in str(error):
                raise
            continue
        if further:
            message = f"{hop.address} wants a second factor. Ask for a key that needs none"
            raise SshError("AuthenticationFailed", message)
        return dataclasses.replace(hop, private_keys=(key,), host_keys=(offered,))
    raise SshError(
        "AuthenticationFailed",
        f"{hop.address} does not accept the key for user {hop.user}. Add its public key to that "
        "user's authorized_keys",
    )
