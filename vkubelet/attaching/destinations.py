"""What the person's ssh makes of a destination. OpenSSH itself reads its configuration."""

import collections
import contextlib
import dataclasses
import functools
import os
import pathlib
import re

import pydantic

from sluice.core.errors import SluiceError
from sluice.core.remote import logins
from sluice.core.resources.bridges import MAX_HOPS, SshHop
from vkubelet.attaching import keys

_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[-\w.@]*)@)?(?P<host>\w[-\w.]*|\[[\w:]+\])(?::(?P<port>\d+))?"
)
_MAX_KEY_BYTES = 1 << 16

Settings = dict[str, list[str]]


@dataclasses.dataclass(frozen=True)
class Destination:
    text: str
    config: pathlib.Path | None = None
    identity: pathlib.Path | None = None
    jump: str | None = None

    @property
    def words(self) -> list[str]:
        """For ssh. The host comes last."""
        # ssh hands the names of jump hosts to a shell.
        found, *_ = map(_parse, [self.text, *(self.jump.split(",") if self.jump else ())])
        options = {"-F": self.config, "-i": self.identity, "-J": self.jump}
        options |= {"-l": found["user"], "-p": found["port"]}
        words = [str(word) for option in options.items() if option[1] for word in option]
        return [*words, "--", found["host"].strip("[]")]

    @functools.cached_property
    def settings(self) -> Settings:
        _require_line_feeds(self.config or pathlib.Path("~/.ssh/config").expanduser())
        done = logins.run_openssh("ssh", "-G", *self.words)
        if done.returncode:
            raise SluiceError(f"ssh cannot read its configuration: {done.stderr.strip()[-400:]}")
        settings = collections.defaultdict(list)
        for name, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
            settings[name].append(value)
        return dict(settings)

    def setting(self, name: str) -> str:
        """Empty if it is off."""
        value = self.settings.get(name, [""])[0]
        return "" if value in ("none", "no", "false", "0") else value

    @property
    def login(self) -> str:
        return f"{self.setting('user')}@{self.setting('hostname')}"

    def hops(self, *, with_certificates: bool) -> list[keys.Hop]:
        """For a login by keys alone. Jump hosts first; `identity` is tried on each."""
        chain = [self]
        while jumps := chain[0].setting("proxyjump"):
            # With no -i, which would make ssh leave out the default keys.
            chain = [*(Destination(x, self.config) for x in jumps.split(",")), *chain]
            if len(chain) > MAX_HOPS:
                advice = "Look for a loop in ProxyJump."
                raise SluiceError(f"The way to {self.text} has over {MAX_HOPS} hops. {advice}")
        if chain[0].setting("proxycommand"):
            raise logins.SshError("PersonNeeded", "The cluster cannot run your ProxyCommand")
        return [
            keys.Hop(_place(x, n), _keys(x, self.identity, with_certificates))
            for n, x in enumerate(chain)
        ]


def _parse(text: str) -> re.Match[str]:
    if found := _DESTINATION.fullmatch(text.strip()):
        return found
    raise SluiceError(f"{text[:100]!r} is not a destination. Give [USER@]HOST[:PORT].")


def _require_line_feeds(config: pathlib.Path) -> None:
    """ssh takes such a file for one line, and drops its settings without a word."""
    with contextlib.suppress(OSError):
        if config.is_file() and re.search(rb"\r[ \t]*[^\s]", config.read_bytes()):
            raise SluiceError(
                f"{config} has lines that end in CR alone, which ssh does not see as lines. "
                "Save it with Unix line ends, or convert it with `tr '\\r' '\\n'`."
            )


def _place(destination: Destination, number: int) -> SshHop:
    address, port, user = map(destination.setting, ("hostname", "port", "user"))
    name = destination.setting("hostkeyalias") or (
        address if port == "22" else f"[{address}]:{port}"
    )
    lists = map(destination.setting, ("userknownhostsfile", "globalknownhostsfile"))
    files = [pathlib.Path(file).expanduser() for files in lists for file in files.split()]
    readable = [file for file in files if file.is_file() and os.access(file, os.R_OK)]
    text = "\n".join(file.read_text("utf-8-sig", errors="replace") for file in readable)
    known, authorities, revoked = (
        logins.known_keys(name, text, marker) for marker in ("", "@cert-authority", "@revoked")
    )
    if revoked:  # Only the person's own ssh would go on refusing those.
        known, authorities = [key for key in known if key not in revoked], []
    if not known + authorities and (
        revoked or destination.setting("stricthostkeychecking") == "true"
    ):
        raise logins.SshError(
            "HostKeyChanged", f"known_hosts has no valid key of {address}. Add it"
        )
    try:
        return SshHop(
            address=address,
            port=int(port),
            user=user,
            host_key=known[0] if known else None,
            other_host_keys=known[1:] or None,
            host_authorities=authorities or None,
            key_entry=f"key-{number}",
        )
    except pydantic.ValidationError as error:
        odd = error.errors()[0]["input"]
        raise logins.SshError("PersonNeeded", f"A SlurmBridge cannot hold {odd!r}") from None


def _keys(
    destination: Destination, identity: pathlib.Path | None, with_certificates: bool
) -> tuple[keys.Key, ...]:
    user, address, port = map(destination.setting, ("user", "hostname", "port"))
    tokens = {"%r": user, "%h": address, "%p": port, "%d": "~", "%%": "%"}

    def files(setting: str) -> list[pathlib.Path]:
        named = destination.settings.get(setting, [])
        expanded = (re.sub("%.", lambda m: tokens.get(m[0], m[0]), name) for name in named)
        return [pathlib.Path(name).expanduser() for name in expanded]

    found, failures = [], []
    for file in dict.fromkeys(filter(None, [identity, *files("identityfile")])):
        beside = [*files("certificatefile"), pathlib.Path(f"{file}{keys.CERTIFICATE_SUFFIX}")]
        certificates = list(filter(None, map(_read, beside))) if with_certificates else []
        for key in (keys.Key(_read(file), certificate) for certificate in [*certificates, ""]):
            try:
                keys.require_usable(key)
            except logins.SshError as error:
                failures += [error] if error.reason == "CertificateExpired" else []
            else:
                found.append(key)
                break
        if file == identity and not found:
            break
    if failures and not any(key.certificate for key in found):
        raise logins.SshError(failures[0].reason, f"{failures[0]}. Get a new one from the site")
    if not found:
        message = f"There is no key without a passphrase for {user}@{address}"
        raise logins.SshError("PersonNeeded", message)
    return tuple(found)


def _read(file: pathlib.Path) -> str:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return logins.tidy_key(stream.read(_MAX_KEY_BYTES))
    return ""
