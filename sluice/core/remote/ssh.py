"""Runs programs on a Host as root, and holds what is needed to reach it."""

import contextlib
import dataclasses
import inspect
import pathlib
import re
import shlex
from collections.abc import Iterator

import paramiko

from sluice.agent import facts
from sluice.core.kube.client import Client
from sluice.core.remote import logins, programs
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host, KeySecretReference
from sluice.core.resources.kinds import Json, Key

_SILENCE_SECONDS = 30
_LONGEST_SECONDS = 90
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

    def command(self, code: str) -> str:
        """The shell's command line that runs a line of Python as root."""
        become = [] if self.user == "root" else ["sudo", "-n"]
        return shlex.join([*become, *self.python, "-I", "-S", "-c", code])

    @classmethod
    async def of(cls, api: Client, host: Host) -> "Target":
        spec, source = host.spec, host.spec.ssh_key_secret_ref
        if not spec.address:
            message = f"Host {host.key.name} has no address yet. See its conditions."
            raise SshError("Unreachable", message)
        private_key = await read_key(api, host.key, source, "spec.sshKeySecretRef")
        host_key = parse_host_key(spec.host_key) if spec.host_key else None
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
            "ConnectTimeout": logins.TIMEOUT,
            "ServerAliveInterval": logins.TIMEOUT,
            "LogLevel": "ERROR",
        }
        return ["-F", "/dev/null", *(f"-o{name}={value}" for name, value in settings.items())]


@dataclasses.dataclass(frozen=True)
class Findings:
    host_key: str
    facts: Json


async def read_key(api: Client, beside: Key, source: KeySecretReference, field: str) -> str:
    data = await api.read_secret(beside.sibling(source.name))
    if data is None or source.key not in data:
        message = f"There is no Secret {source.name} with the entry {source.key}."
        raise SshError("KeyMissing", f"{message} Create it, or correct {field}.")
    return logins.tidy_key(data[source.key])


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
    with log_in(target) as login:
        found = run_python(login, target, inspect.getsource(facts))
        addresses = [login.transport.getpeername()[0]]
        return Findings(login.host_key, {**found, "addresses": addresses})


def run(target: Target, source: str) -> Json:
    """`run_python` in a login of its own. This blocks."""
    with log_in(target) as login:
        return run_python(login, target, source)


def run_python(login: logins.Login, target: Target, source: str) -> Json:
    """Run a short program as root, and return the JSON object that it prints last."""
    try:
        with programs.start(
            login, target.command, source, seconds=_LONGEST_SECONDS, silence=_SILENCE_SECONDS
        ) as program:
            return program.result()
    except programs.NoAnswer as failure:
        errors = str(failure)
    cause = " ".join(errors.split())[-300:]
    if "sudo" in errors and (target.interpreter or "python3") not in errors:
        remedy = f"Let {target.user} use sudo without a password, or set spec.user to root."
        raise SshError("SudoRefused", f"Cannot become root: {cause}. {remedy}")
    remedy = "Install Python 3.9 or later, or give its path in spec.python."
    raise SshError("PythonMissing", f"Cannot run Python: {cause}. {remedy}")


@contextlib.contextmanager
def log_in(target: Target) -> Iterator[logins.Login]:
    """Its errors, and those of the link later on, give remedies in terms of the Host's fields."""
    # First, so that a useless key is reported also while the machine is off.
    key, address = logins.load_private_key(target.private_key), (target.address, target.port)
    with contextlib.ExitStack() as stack:
        try:
            login = stack.enter_context(logins.log_in(address, target.user, key, target.host_key))
        except (logins.WrongHostKey, *logins.LINK_ERRORS) as error:
            raise _for_host(error, target) from error
        try:
            yield login
        except logins.LINK_ERRORS as error:
            raise _unreachable(error, target) from error


def _for_host(error: Exception, target: Target) -> SshError:
    if isinstance(error, logins.WrongHostKey):
        return _changed(f"the host key {logins.fingerprint(str(error))}", target)
    if target.host_key and "no acceptable host key" in str(error):
        return _changed("no host key of the pinned type", target)
    # A machine whose login hangs is on, and an unreachable one may be taken to be off.
    if isinstance(error, paramiko.AuthenticationException):
        allowed = getattr(error, "allowed_types", ["publickey"])
        if "publickey" not in allowed or "second factor" in str(error):
            return SshError(
                "AuthenticationFailed",
                f"{target.address} wants a person to give a code or a password. Let user "
                f"{target.user} log in by a key alone.",
            )
        return SshError(
            "AuthenticationFailed",
            f"{target.address} does not accept the key for user {target.user}. Add its public "
            "key to that user's authorized_keys, or correct the Secret.",
        )
    return _unreachable(error, target)


def _unreachable(error: BaseException, target: Target) -> SshError:
    return SshError(
        "Unreachable",
        f"{logins.cannot_reach(target.address, target.port, error)}. "
        "Check that the machine is on, and that spec.address and spec.port are right.",
    )


def _changed(offer: str, target: Target) -> SshError:
    pinned = logins.fingerprint(target.host_key or "")
    return SshError(
        "HostKeyChanged",
        f"{target.address} offers {offer}, but {pinned} is pinned. "
        "If the machine was reinstalled, set spec.hostKey to its new key, or remove the field.",
    )
