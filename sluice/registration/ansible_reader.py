"""Parses an inventory with Ansible's own INI and YAML plugins, and prints its hosts as JSON.

No other plugin is loaded, and nothing is templated. It runs as a process of its own, so that a
file which exhausts the parser ends only that.
"""

import json
import pathlib
import re
import resource
import sys
from typing import Any

from ansible.errors import AnsibleError
from ansible.inventory.data import InventoryData
from ansible.inventory.helpers import get_group_vars, sort_groups
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.inventory import expand_hostname_range, ini, yaml

_MAX_MEMORY = 1 << 30
_MAX_GROUPS = 20_000
_WANTED = re.compile(r"(?i)ansible_(ssh_)?(host|port|user|connection|(common_|extra_)?args)")
_QUOTATION = re.compile(r"(,| and) got:.*|(?<=host definition) '.*|(?<=for the tag) '.*")

Variables = dict[str, Any]


class Refusal(BaseException):
    """Not an Exception, which the plugins would take for a fault of syntax."""


class _Bounded:
    """Ansible builds a range as it reads it, so the size is checked first."""

    limit: int

    def set_options(self) -> None:
        """The plugins' only option is which file names they take."""

    def _expand_hostpattern(self, pattern: str) -> Any:
        size = 1
        for first, last, step in re.findall(r"\[(\w*):(\w+)(?::([1-9]\d*))?\]", str(pattern)):
            if last.isdecimal() and (first or "0").isdecimal():
                size *= abs(int(last) - int(first or 0)) // int(step or 1) + 1
            else:
                size *= len(expand_hostname_range(f"[{first}:{last}:{step or 1}]"))
        if size > self.limit or len(self.inventory.hosts) > self.limit:  # type: ignore[attr-defined]
            raise Refusal(f"It has over {self.limit} hosts. Take them in parts.")
        return super()._expand_hostpattern(pattern)  # type: ignore[misc]


class _Ini(_Bounded, ini.InventoryModule):  # type: ignore[misc]
    def _parse(self, *arguments: object) -> None:
        """The plugin forgets the line on its way out."""
        try:
            super()._parse(*arguments)
        except (AnsibleError, ValueError) as error:
            line = getattr(getattr(self, "_origin", None), "line_num", None)
            raise Refusal(_describe(error, line)) from None


class _Yaml(_Bounded, yaml.InventoryModule):  # type: ignore[misc]
    _groups = 0

    def _parse_group(self, *arguments: object) -> Any:
        self._groups += 1
        if self._groups > _MAX_GROUPS:
            raise Refusal(f"With its aliases, it has over {_MAX_GROUPS} groups. Split it.")
        return super()._parse_group(*arguments)


class _VariableFiles:
    """group_vars and host_vars, beside the inventory."""

    def __init__(self, folder: pathlib.Path) -> None:
        self._folder, self._loader = folder, DataLoader()
        self._read: dict[tuple[str, str], Variables] = {}
        self.encrypted: list[str] = []

    def of(self, kind: str, name: str) -> Variables:
        if (kind, name) not in self._read:
            found = self._read[kind, name] = {}
            if "/" not in name:
                for file in self._loader.find_vars_files(str(self._folder / kind), name):
                    found |= self._load(file)
        return self._read[kind, name]

    def _load(self, file: str) -> Variables:
        text = pathlib.Path(file).read_text("utf-8-sig")
        if text.startswith("$ANSIBLE_VAULT"):
            self.encrypted.append(file)
            return {}
        try:
            return dict(self._loader.load(text, file_name=file) or {})
        except (AnsibleError, TypeError, ValueError):
            raise Refusal(f"{file} is not a YAML mapping of variables. Correct it.") from None


def read(copy: pathlib.Path, folder: pathlib.Path, limit: int) -> dict[str, Any]:
    """`copy` has the inventory's text and name, and `folder` is where the original is."""
    inventory, files = InventoryData(), _VariableFiles(folder)
    parser = _Yaml() if _is_yaml(copy) else _Ini()
    parser.limit = limit
    parser.parse(inventory, DataLoader(), str(copy))
    inventory.reconcile_inventory()
    hosts = []
    for name, host in inventory.hosts.items():
        groups = sort_groups({inventory.groups["all"], *host.get_groups()})
        # In Ansible's order of precedence.
        variables = dict(get_group_vars(groups))
        for group in groups:
            variables |= files.of("group_vars", group.name)
        variables |= host.vars | files.of("host_vars", name)
        given = {str(key): value for key, value in variables.items() if value is not None}
        wanted = {key: _text(value) for key, value in given.items() if _WANTED.fullmatch(key)}
        hosts.append({"name": name, "groups": [g.name for g in groups], "variables": wanted})
    return {"hosts": hosts, "groups": list(inventory.groups), "encrypted": files.encrypted}


def _is_yaml(file: pathlib.Path) -> bool:
    lines = (line for line in file.read_text("utf-8").splitlines() if line.strip()[:1] not in "#;")
    looks_so = re.match(r"\s*(---|\{|\S+:(\s|$))", next(lines, ""))
    return bool(looks_so) or file.suffix.lower() in (".yml", ".yaml", ".json")


def _text(value: object) -> str | None:
    """None for what is neither text nor a number, such as a value in a vault."""
    return str(value) if isinstance(value, str | int | float) else None


def _describe(error: BaseException | None, line: int | None = None) -> str:
    cause = error and (error.__cause__ or error)
    while error and not line:
        line = getattr(getattr(error, "obj", None), "line_num", None)
        error = error.__cause__ or error.__context__
    # A line of an inventory may hold a password, and the parser quotes it.
    text = _QUOTATION.sub("", " ".join(str(cause).split()))
    text = re.sub(r"(\w*pass\w*)\s*[=:].*", r"\1=(not shown)", text, flags=re.I)
    return f"{f'Line {line}: ' if line else ''}{text[:300].rstrip('.')}. Correct the inventory."


def main(copy: str, folder: str, limit: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    try:
        result = read(pathlib.Path(copy), pathlib.Path(folder), int(limit))
    except Refusal as refusal:
        result = {"error": str(refusal)}
    except Exception as error:  # The plugins let errors of every type through.
        result = {"error": _describe(error)}
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
