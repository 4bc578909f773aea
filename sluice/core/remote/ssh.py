"""Checks a host over SSH, and holds what is needed to reach it."""

import contextlib
import dataclasses
import inspect
import json
import pathlib
import re
import shlex
import socket
from collections.abc import Iterator

import paramiko

from sluice.agent import facts
from sluice.core.kube.client import Client
from sluice.core.remote.logins import (
    SshError,
    fingerprint,
    host_key_of,
    load_private_key,
    negotiate,
    tidy_key,
)
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json

_TIMEOUT = 10
_MAX_OUTPUT = 1 << 16
_PUBLIC_KEY = re.compile(r"(?:^|\s)(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+)\s+([A-Za-z0-9+/]+=*)")
_ALIAS = "sluice-host"
# RHEL 8's python3 is 3.6, with newer ones beside it.
_FIND_PYTHON = f"""\
for python in python3 {" ".join(f"python3.{minor}" for minor in range(20, 8, -1))}; do
  $python -I -S -c 'import sys; sys.exit(sys.hexversion < 0x3090000)' 2>/dev/null </dev/null &&
    exec $python "$@"
done
echo 'no python3 or python3.x of 3.9 or later was found' >&2; exit 127"""


@dataclasses.dataclass(frozen=True)
class Target:
    address: str
    port: int
    user: str
    private_key: str = dataclasses.field(repr=False)
    host_key: str | None
    interpreter: str | None = None

    @property
    def python(self) -> tuple[str, ...]:
        """The words that start the host's Python. Its own arguments follow them."""
        return (self.interpreter,) if self.interpreter else ("sh", "-c", _FIND_PYTHON, "sh")

    @classmethod
    async def of(cls, api: Client, host: Host) -> "Target":
        spec, source = host.spec, host.spec.ssh_key_secret_ref
        if not spec.address:
            message = f"Host {host.key.name} has no address yet. See its conditions."
            raise SshError("Unreachable", message)
        data = await api.read_secret(host.key.sibling(source.name))
        if data is None or source.key not in data:
            raise SshError(
                "KeyMissing",
                f"There is no Secret {source.name} with the entry {source.key}. "
                "Create it, or correct spec.sshKeySecretRef.",
            )
        host_key = parse_host_key(spec.host_key) if spec.host_key else None
        private_key = tidy_key(data[source.key])
        return cls(spec.address, spec.port, spec.user, private_key, host_key, spec.python)

    def openssh_options(self, folder: pathlib.Path) -> list[str]:
        """Write the keys into a private folder, and return the options that make ssh use them."""
        if self.host_key is None:
            raise SshError("NotChecked", "The Host's key is not pinned yet. See its conditions.")
        (folder / "key").touch(mode=0o600)
        (folder / "key").write_text(self.private_key)
        (folder / "known_hosts").write_text(f"{_ALIAS} {self.host_key}\n")
        settings = {
            "IdentityFile": f'"{folder}/key"',
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "UserKnownHostsFile": f'"{folder}/known_hosts"',
            "GlobalKnownHostsFile": "/dev/null",
            "HostKeyAlias": _ALIAS,
            "StrictHostKeyChecking": "yes",
            "UpdateHostKeys": "no",
            "BatchMode": "yes",
            "ConnectTimeout": _TIMEOUT,
            "ServerAliveInterval": _TIMEOUT,
            "LogLevel": "ERROR",
        }
        return ["-F", "/dev/null", *(f"-o{name}={value}" for name, value in settings.items())]


@dataclasses.dataclass(frozen=True)
class Findings:
    host_key: str
    facts: Json


def parse_host_key(text: str) -> str:
    """Take a .pub file's line or a known_hosts line, and keep the type and the key."""
    found = _PUBLIC_KEY.search(text.lstrip("\ufeff"))
    if found is None or len(found[2]) % 4:
        raise SshError(
            "InvalidHostKey",
            "spec.hostKey is not a public key. Copy the line in the host's "
            "/etc/ssh/ssh_host_ed25519_key.pub, or remove the field to pin on first contact.",
        )
    return f"{found[1]} {found[2]}"


def check(target: Target) -> Findings:
    """Log in, become root, and gather facts. This blocks."""
    with log_in(target) as transport:
        found = run_python(transport, target, inspect.getsource(facts))
        addresses = [transport.getpeername()[0]]
        return Findings(host_key_of(transport), {**found, "addresses": addresses})


@contextlib.contextmanager
def log_in(target: Target) -> Iterator[paramiko.Transport]:
    key = load_private_key(target.private_key)
    with _connect(target) as transport:
        host_key = host_key_of(transport)
        if target.host_key not in (None, host_key):
            raise _changed(f"the host key {fingerprint(host_key)}", target)
        try:
            transport.auth_publickey(target.user, key)
        except paramiko.AuthenticationException:
            raise SshError(
                "AuthenticationFailed",
                f"{target.address} does not accept the key for user {target.user}. Add its public "
                "key to that user's authorized_keys, or correct the Secret.",
            ) from None
        yield transport


@contextlib.contextmanager
def _connect(target: Target) -> Iterator[paramiko.Transport]:
    try:
        link = socket.create_connection((target.address, target.port), _TIMEOUT)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with link, paramiko.Transport(link) as transport:
            negotiate(transport, [target.host_key] if target.host_key else [])
            yield transport
    except (OSError, EOFError, paramiko.SSHException) as error:
        if target.host_key and "no acceptable host key" in str(error):
            raise _changed("no host key of the pinned type", target) from None
        cause = getattr(error, "strerror", None) or str(error) or "the connection was closed"
        raise SshError(
            "Unreachable",
            f"Cannot reach {target.address} port {target.port} by SSH: {cause}. "
            "Check that the machine is on, and that spec.address and spec.port are right.",
        ) from error


def _changed(offer: str, target: Target) -> SshError:
    return SshError(
        "HostKeyChanged",
        f"{target.address} offers {offer}, but {fingerprint(target.host_key or '')} is pinned. "
        "If the machine was reinstalled, set spec.hostKey to its new key, or remove the field.",
    )


def run_python(transport: paramiko.Transport, target: Target, source: str) -> Json:
    """Run a program as root, and return the JSON object that it prints last."""
    with transport.open_session(timeout=_TIMEOUT) as session:
        session.settimeout(3 * _TIMEOUT)
        become = [] if target.user == "root" else ["sudo", "-n"]
        session.exec_command(shlex.join([*become, *target.python, "-I", "-"]))
        with contextlib.suppress(OSError):
            session.sendall(source.encode())
            session.shutdown_write()
        output = session.makefile("rb").read(_MAX_OUTPUT).decode(errors="replace")
        errors = session.makefile_stderr("rb").read(_MAX_OUTPUT).decode(errors="replace")
    # A login script may print before the facts do.
    with contextlib.suppress(ValueError, IndexError):
        if isinstance(found := json.loads(output.strip().splitlines()[-1]), dict):
            return found
    cause = " ".join(errors.split())[-300:]
    if "sudo" in errors and (target.interpreter or "python3") not in errors:
        remedy = f"Let {target.user} use sudo without a password, or set spec.user to root."
        raise SshError("SudoRefused", f"Cannot become root: {cause}. {remedy}")
    remedy = "Install Python 3.9 or later, or give its path in spec.python."
    raise SshError("PythonMissing", f"Cannot run Python: {cause}. {remedy}")
