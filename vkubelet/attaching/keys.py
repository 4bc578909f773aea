"""The unattended login: OpenSSH, with no other keys and settings than those that it is given."""

import asyncio
import contextlib
import dataclasses
import logging
import pathlib
import re
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from sluice.core import clock
from sluice.core.remote import logins
from sluice.core.remote.logins import SshError
from sluice.core.resources.bridges import SshHop
from vkubelet.attaching import programs, shells

CERTIFICATE_SUFFIX = "-cert.pub"
_SETTINGS = f"""
Host *
 BatchMode yes
 PreferredAuthentications publickey
 IdentitiesOnly yes
 IdentityAgent none
 GlobalKnownHostsFile /dev/null
 UpdateHostKeys no
 CheckHostIP no
 HashKnownHosts no
 ConnectTimeout {logins.TIMEOUT}
 ServerAliveInterval {logins.TIMEOUT}
"""
_TRIED = re.compile(r"(?:Offering public key|Trying private key): \S+/key-(\d+)-(\d+)")
_DENIED = re.compile(r"(\S+)@(\S+): Permission denied \((.*)\)")
_KEPT_CHARACTERS = 1 << 17
log = logging.getLogger(__name__)


class Key(NamedTuple):
    private: str
    certificate: str = ""


@dataclasses.dataclass(frozen=True)
class Hop:
    """With no host key and no authority, whichever key is offered is taken."""

    place: SshHop
    # Any will do.
    keys: tuple[Key, ...] = dataclasses.field(repr=False)


def host_keys(place: SshHop) -> list[str]:
    return list(filter(None, [place.host_key, *(place.other_host_keys or ())]))


def is_pinned(place: SshHop) -> bool:
    return bool(host_keys(place) or place.host_authorities)


async def try_out(hops: Sequence[Hop], *, in_lab: bool) -> list[Hop]:
    """Log in once. Return each hop with the one key that worked, and with a host key."""
    async with _log_in(hops, in_lab, "DEBUG1") as (_, folder, said):
        worked = {int(hop): int(key) for hop, key in _TRIED.findall(said.text)}
        found = []
        for n, hop in enumerate(hops):
            met = None if is_pinned(hop.place) else (folder / f"known-{n}").read_text().split()
            place = hop.place.model_copy(update={"host_key": " ".join(met[1:3])} if met else {})
            found.append(Hop(place, (hop.keys[worked.get(n, 0)],)))
        return found


@contextlib.asynccontextmanager
async def shell(hops: Sequence[Hop], *, in_lab: bool = False) -> AsyncIterator[shells.Shell]:
    async with _log_in(hops, in_lab, "INFO") as (opened, _, said):
        said.text, said.host = "", hops[-1].place.address
        try:
            yield opened
        except programs.NoAnswer as error:
            raise SshError("ProgramFailed", f"{error}. It says: {await said.last()}") from None


class _Errors:
    """What ssh and the login node write to standard error."""

    def __init__(self, stream: asyncio.StreamReader) -> None:
        self.text, self.host = "", ""
        self.reading = asyncio.create_task(self._read(stream))

    async def last(self) -> str:
        await asyncio.wait([self.reading], timeout=1)
        lines = [line for line in self.text.splitlines() if not line.startswith(("debug", "Open"))]
        return " ".join(" ".join(lines).split())[-400:].rstrip(".") or "nothing"

    async def _read(self, stream: asyncio.StreamReader) -> None:
        while news := (await stream.read(shells.CHUNK_BYTES)).decode(errors="replace"):
            self.text = (self.text + news)[-_KEPT_CHARACTERS:]
            if self.host:
                log.warning("%s says: %r", self.host, news[:2000])


@contextlib.asynccontextmanager
async def _log_in(
    hops: Sequence[Hop], in_lab: bool, level: str
) -> AsyncIterator[tuple[shells.Shell, pathlib.Path, _Errors]]:
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        parts = [_configure(folder, n, hop) for n, hop in enumerate(hops)]
        (folder / "config").write_text("".join([*parts, _SETTINGS, f" LogLevel {level}\n"]))
        argv = [*shells.ssh(in_lab=in_lab), "-F", f"{folder}/config", f"hop-{len(hops) - 1}"]
        # ssh starts a jump by $SHELL, which a service account's does not allow.
        words = ["env", "SHELL=/bin/sh", *argv]
        options = {"stderr": asyncio.subprocess.PIPE, "start_new_session": True}
        async with shells.by_ssh(words, **options) as (opened, process):
            assert process.stderr
            said = _Errors(process.stderr)
            try:
                await programs.greet(opened)
            except programs.NoAnswer:
                raise _failure(hops, await said.last(), said.text) from None
            yield opened, folder, said


def _configure(folder: pathlib.Path, n: int, hop: Hop) -> str:
    """The model has checked every word of `place`."""
    place = hop.place
    trusted = [f"* {key}\n" for key in host_keys(place)]
    trusted += [f"@cert-authority * {key}\n" for key in place.host_authorities or ()]
    (folder / f"known-{n}").write_text("".join(trusted))
    lines = [f"HostName {place.address}", f"Port {place.port}", f"User {place.user}"]
    lines += [f'UserKnownHostsFile "{folder}/known-{n}"']
    lines += [f"StrictHostKeyChecking {'yes' if trusted else 'accept-new'}"]
    lines += [f"ProxyJump hop-{n - 1}"] if n else []
    for number, key in enumerate(hop.keys):
        file = folder / f"key-{n}-{number}"
        file.touch(mode=0o600)
        file.write_text(key.private)
        if key.certificate:
            pathlib.Path(f"{file}{CERTIFICATE_SUFFIX}").write_text(key.certificate)
        lines.append(f'IdentityFile "{file}"')
    return f"Host hop-{n}\n" + "".join(f" {line}\n" for line in lines)


def require_usable(key: Key) -> None:
    """A login that is bound to fail is not tried, as sites ban an address that keeps failing."""
    public = logins.load_private_key(key.private).get_base64()
    if not key.certificate:
        return
    try:
        found = serialization.load_ssh_public_identity(key.certificate.encode())
    except (ValueError, UnsupportedAlgorithm):
        found = None
    if not isinstance(found, serialization.SSHCertificate):
        raise SshError("InvalidKey", "The key's certificate is not an SSH certificate")
    openssh = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    if found.public_key().public_bytes(*openssh).decode().split()[1] != public:
        raise SshError("InvalidKey", "The SSH certificate is for another key")
    if found.valid_before <= time.time():
        ended = clock.format_time(found.valid_before)
        raise SshError("CertificateExpired", f"The SSH certificate expired at {ended}")


def _failure(hops: Sequence[Hop], last: str, said: str) -> SshError:
    if "Host key verification failed" in said or "no matching host key" in said:
        offered = re.findall(r"sent by the remote host is\s+(SHA256:[\w+/]+)", said)
        named = re.findall(r"(?:Host key|host key is known) for (\S+) ", said)
        return SshError(
            "HostKeyChanged",
            f"{[*named, hops[-1].place.address][0]} offers the host key "
            f"{[*offered, 'of another type'][0]}, but another is known. If the site has announced "
            "it, or has several login nodes, add their keys to known_hosts, and run "
            "`sluice attach` again",
        )
    if not (denied := _DENIED.search(said)):
        return SshError("Unreachable", f"Cannot reach {hops[-1].place.address} by SSH: {last}")
    user, host, methods = denied[1], denied[2], denied[3].split(",")
    person = "Log in yourself, with `sluice attach --foreground`"
    if "publickey" not in methods:
        message = f"{host} wants a person to give a code or a password. {person}"
        return SshError("AuthenticationFailed", message)
    advice = "Register it with the site, as in that user's authorized_keys"
    if any(key.certificate for hop in hops for key in hop.keys):
        advice = "Check the certificate's authority, principals and source-address"
    elif "keyboard-interactive" in methods:
        advice = f"It may want a code or a password. {person}"
    message = f"{host} does not accept the key for user {user}. {advice}"
    return SshError("AuthenticationFailed", message)
