"""Works out the hops to a login node, as ssh would. OpenSSH itself reads its configuration."""

import collections
import contextlib
import os
import pathlib
import re

from sluice.core.errors import SluiceError
from sluice.core.remote import logins
from sluice.core.resources.bridges import MAX_HOPS

_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[-\w.@]*)@)?(?P<host>\w[-\w.]*|\[[\w:]+\])(?::(?P<port>\d+))?"
)
_MAX_KEY_BYTES = 1 << 16

Settings = dict[str, list[str]]


def resolve(
    destination: str,
    *,
    config: pathlib.Path | None = None,
    identity: pathlib.Path | None = None,
    jump: str | None = None,
) -> list[logins.Hop]:
    """Jump hosts first. `identity` is tried on each, before what the configuration names."""
    _require_line_feeds(config or pathlib.Path("~/.ssh/config").expanduser())
    chain = [_settings(destination, config)]
    jumps = jump or chain[0].get("proxyjump", [""])[0]
    while jumps not in ("", "none"):
        chain = [*(_settings(name, config) for name in jumps.split(",")), *chain]
        if len(chain) > MAX_HOPS:
            raise SluiceError(
                f"The way to {destination} has over {MAX_HOPS} hops. Look for a loop in ProxyJump."
            )
        jumps = chain[0].get("proxyjump", [""])[0]
    if chain[0].get("proxycommand", ["none"]) != ["none"]:
        raise SluiceError(
            "Sluice cannot run a ProxyCommand in the cluster. Use ProxyJump, or pass --jump."
        )
    return [_hop(settings, identity) for settings in chain]


def _require_line_feeds(config: pathlib.Path) -> None:
    """ssh takes such a file for one line, and drops its settings without a word."""
    with contextlib.suppress(OSError):
        if config.is_file() and re.search(rb"\r[ \t]*[^\s]", config.read_bytes()):
            raise SluiceError(
                f"{config} has lines that end in CR alone, which ssh does not see as lines. "
                "Save it with Unix line ends, or convert it with `tr '\\r' '\\n'`."
            )


def _settings(destination: str, config: pathlib.Path | None) -> Settings:
    found = _DESTINATION.fullmatch(destination.strip())
    if found is None:
        raise SluiceError(f"{destination[:100]!r} is not a destination. Give [USER@]HOST[:PORT].")
    options = {"-F": config, "-l": found["user"], "-p": found["port"]}
    words = [str(word) for option in options.items() if option[1] for word in option]
    done = logins.run_openssh("ssh", "-G", *words, "--", found["host"].strip("[]"))
    if done.returncode:
        raise SluiceError(f"ssh cannot read its configuration: {done.stderr.strip()[-400:]}")
    settings = collections.defaultdict(list)
    for name, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
        settings[name].append(value)
    return dict(settings)


def _hop(settings: Settings, identity: pathlib.Path | None) -> logins.Hop:
    address, port, user = (settings[name][0] for name in ("hostname", "port", "user"))
    tokens = {"%r": user, "%h": address, "%p": port, "%d": "~", "%%": "%"}
    named = (
        re.sub("%.", lambda m: tokens.get(m[0], m[0]), f) for f in settings.get("identityfile", [])
    )
    files = [*filter(None, [identity]), *(pathlib.Path(name).expanduser() for name in named)]
    keys = tuple(filter(None, map(_usable_key, files)))
    if not keys or (identity and not _usable_key(identity)):
        raise SluiceError(
            f"There is no key without a passphrase for {user}@{address}, and the cluster cannot "
            "use an agent. Make one with `ssh-keygen -t ed25519 -N '' -f FILE`, send it with "
            "`ssh-copy-id -i FILE`, and pass --identity FILE."
        )
    known = _known_keys(settings, address if port == "22" else f"[{address}]:{port}")
    if not known and settings["stricthostkeychecking"] == ["true"]:
        raise SluiceError(
            f"{address} is not in known_hosts, as StrictHostKeyChecking requires. Add its key."
        )
    return logins.Hop(address, int(port), user, keys, known)


def _usable_key(file: pathlib.Path) -> str | None:
    with contextlib.suppress(OSError, logins.SshError), file.open("rb") as stream:
        key = logins.tidy_key(stream.read(_MAX_KEY_BYTES))
        logins.load_private_key(key)
        return key
    return None


def _known_keys(settings: Settings, name: str) -> tuple[str, ...]:
    name = settings.get("hostkeyalias", [name])[0]
    lists = (*settings.get("userknownhostsfile", []), *settings.get("globalknownhostsfile", []))
    files = [pathlib.Path(file).expanduser() for files in lists for file in files.split()]
    readable = [file for file in files if file.is_file() and os.access(file, os.R_OK)]
    texts = [file.read_text("utf-8-sig", errors="replace") for file in readable]
    return tuple(logins.known_keys(name, "\n".join(texts)))
