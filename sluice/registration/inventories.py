"""Reads the hosts of a static Ansible inventory."""

import json
import logging
import pathlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from sluice.registration import entries
from sluice.registration.entries import Entry

_SECONDS = 20
_IMPLICIT_GROUPS = ("all", "ungrouped")
_SSH = re.compile(r"(ansible\.builtin\.)?(ssh|smart|paramiko|paramiko_ssh)")
_DETOUR = re.compile(r"proxyjump|proxycommand|(^|\s)-[JF]", re.IGNORECASE)
_EXPORT = "Save its hosts with `ansible-inventory -i SOURCE --list --yaml`, and pass that file."

log = logging.getLogger(__name__)


def read(file: pathlib.Path, groups: Sequence[str], port: int, user: str) -> list[Entry]:
    """The hosts of these groups, or all of them. `port` and `user` are for those that set none."""
    found = _parse(file)
    for name in found["encrypted"]:
        log.warning("%s is encrypted, so its variables were not read.", name)
    if unknown := [group for group in groups if group not in found["groups"]]:
        known = ", ".join(sorted(found["groups"])[:30])
        raise SluiceError(f"{file} has no group {unknown[0]!r}. It has: {known}.")
    chosen = [host for host in found["hosts"] if not groups or set(groups) & set(host["groups"])]
    if len(found["hosts"]) > entries.MAX_HOSTS:
        raise SluiceError(f"{file}: {entries.TOO_MANY}")
    return [entry_of(host, port, user) for host in chosen]


def entry_of(host: Json, port: int, user: str) -> Entry:
    """A host that cannot be used gets an objection, so that the rest still can be."""

    def setting(name: str, default: str | int) -> str:
        # Where both are set, Ansible takes the older spelling.
        spellings = (f"ansible_ssh_{name}", f"ansible_{name}")
        key = next((key for key in spellings if key in host["variables"]), None)
        value = host["variables"][key] if key else str(default)
        if value is None or re.search(r"\{[{%#]", value):
            raise SluiceError(
                f"Its {key or 'name'} is a template, a secret or a list, which Sluice does not "
                "evaluate. Give a plain value."
            )
        return str(value).strip()

    # What follows the name may be a password.
    if variables := re.search(r"\s+\S*=", host["name"]):
        objection = "Its variables are written as in an INI file. Put them below it, as KEY: VALUE."
        return Entry(host["name"][: variables.start()][:80], port, user, objection=objection)
    try:
        if odd := [key for key in host["variables"] if not key.islower()]:
            raise SluiceError(f"Ansible would ignore its {odd[0]}. Write that in lower case.")
        if not _SSH.fullmatch(connection := setting("connection", "ssh")):
            raise SluiceError(f"Its ansible_connection is {connection[:40]!r}, not SSH.")
        # Without its jump host, the address might lead to another machine than was meant.
        if any(_DETOUR.search(setting(n, "")) for n in ("args", "common_args", "extra_args")):
            raise SluiceError("It is behind a jump host. The manager must reach a Host directly.")
        login = setting("host", host["name"]), setting("port", port), setting("user", user)
        found = entries.entry(*login, alias=host["name"])
    except SluiceError as error:
        return Entry(host["name"][:80], port, user, objection=str(error))
    for group in host["groups"]:
        if group not in _IMPLICIT_GROUPS and names.is_label_text(group):
            found.labels[names.GROUP_LABEL_PREFIX + group] = "true"
    return found


def _parse(file: pathlib.Path) -> Json:
    if file.is_dir():
        raise SluiceError(f"{file} is a folder. {_EXPORT}")
    text = entries.read_text(file)
    if text.startswith("#!") or re.search(r"^plugin\s*:", text, re.MULTILINE):
        raise SluiceError(f"{file} is a dynamic inventory, which Sluice does not run. {_EXPORT}")
    # In an empty folder, so that no ansible.cfg or plugin of the user's takes part.
    with tempfile.TemporaryDirectory() as home:
        copy, settings = pathlib.Path(home, f"hosts{file.suffix}"), pathlib.Path(home, "empty.cfg")
        copy.write_text(text, "utf-8")
        settings.touch()
        command = [sys.executable, "-I", str(pathlib.Path(__file__).with_name("ansible_reader.py"))]
        try:
            done = subprocess.run(
                [*command, copy, file.absolute().parent, str(entries.MAX_HOSTS)],
                env={"HOME": home, "ANSIBLE_CONFIG": str(settings), "LC_ALL": "C.UTF-8"},
                cwd=home,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_SECONDS,
            )
            found: Json = json.loads(done.stdout)
        except (subprocess.TimeoutExpired, ValueError):
            raise SluiceError(
                f"Ansible's parser cannot read {file} within {_SECONDS} s and 1 GiB. Look for "
                "deep nesting, or aliases of aliases."
            ) from None
    # The parser passes over what it does not understand, such as a misspelt `hosts`.
    for warning in re.findall(r"^\[WARNING\]: (Skipping.*)", done.stderr, re.MULTILINE)[:10]:
        log.warning("%s: %s", file, warning)
    if "error" in found:
        raise SluiceError(f"{file}: {found['error'].replace(str(copy), str(file))}")
    return found
