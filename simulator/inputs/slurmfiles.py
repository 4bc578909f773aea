"""The syntax of slurm.conf, and of what scontrol shows of the settings, nodes and partitions."""

import dataclasses
import pathlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from simulator import model
from simulator.inputs import text
from simulator.inputs.text import InputError
from slurm_bridge.slurm import parsing

T = TypeVar("T")
MAX_FILES = 1000
MAX_LINES = 1_000_000
_PAIR = re.compile(r'(?<!\S)([\w:.]+)\s*\+?=(?:\s+(?![\w:.]+=))?(?:"([^"]*)"|(\S*))')
_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r'\s*include\s+"?([^"]+?)"?\s*', re.IGNORECASE)
# scontrol spreads these records over indented lines, which in slurm.conf would stand alone.
_SHOWN = {"arch", "corespersocket", "cpualloc", "allowgroups"}
_UNSET = ("(null)", "n/a")


class _Value(NamedTuple):
    text: str
    file: pathlib.Path
    line: int


class Record(dict[str, _Value]):
    """The settings of a node, a partition or the cluster, by their keys in lower case."""

    def text(self, key: str) -> str:
        found = self[key.lower()].text if key.lower() in self else ""
        return "" if found.lower() in _UNSET else found

    def parsed(self, key: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(cell) if (cell := self.text(key)) else None
        except ValueError as error:
            raise self.fault(key, f"{text.quote(cell)} is not {error}.") from None

    def fault(self, key: str, problem: str) -> InputError:
        _, file, line = self.get(key.lower()) or next(reversed(self.values()))
        return InputError(file, line, key, problem)


@dataclasses.dataclass(frozen=True)
class Config:
    settings: Record = dataclasses.field(default_factory=Record)
    nodes: dict[str, Record] = dataclasses.field(default_factory=dict)
    node_sets: dict[str, Record] = dataclasses.field(default_factory=dict)
    partitions: dict[str, Record] = dataclasses.field(default_factory=dict)
    down: set[str] = dataclasses.field(default_factory=set)


def read(paths: Sequence[pathlib.Path]) -> Config:
    config = Config()
    kinds = {
        "NodeName": config.nodes,
        "NodeSet": config.node_sets,
        "PartitionName": config.partitions,
    }
    defaults = {key: Record() for key in kinds}
    for path in paths:
        last, shown, known = config.settings, False, len(config.settings)
        for file, number, line in _lines(path, config.settings, []):
            pairs = _PAIR.findall(line)
            record = Record({key.lower(): _Value(a or b, file, number) for key, a, b in pairs})
            first = next(iter(record), "")
            key = next((key for key in kinds if key.lower() == first), None)
            if key and record.text(key).upper() == "DEFAULT":
                defaults[key].update(record)
            elif key:
                last, shown, known = Record(defaults[key] | record), False, -1
                _add(kinds[key], key, last)
            elif line[:1].isspace() and (shown or first in _SHOWN):
                shown = True
                last.update({name: value for name, value in record.items() if name not in last})
            elif first == "downnodes":
                config.down.update(record.parsed("DownNodes", hosts) or ())
            else:
                config.settings.update(record)
        if known >= 0 and not any(
            key.startswith(("cluster", "slurmctld", "priority", "sched")) for key in config.settings
        ):
            raise InputError(path, None, None, "it is neither a slurm.conf nor scontrol's output.")
    return config


def hosts(cell: str) -> tuple[str, ...]:
    try:
        return parsing.expand(cell)
    except ValueError:
        raise ValueError(
            f"a list of up to {model.MAX_NODES:,} nodes, such as n[01-16],gpu1"
        ) from None


def _add(records: dict[str, Record], key: str, record: Record) -> None:
    names = record.parsed(key, hosts) if key == "NodeName" else [record.text(key)]
    for name in names or ():
        # What scontrol shows may follow the slurm.conf that it is about.
        if name in records and records[name][key.lower()].file == record[key.lower()].file:
            raise record.fault(key, f"{text.quote(name)} is defined twice.")
        records[name] = record
    if len(records) > model.MAX_NODES:
        raise record.fault(key, f"the limit is {model.MAX_NODES:,}.")


def _lines(
    path: pathlib.Path, settings: Record, opened: list[pathlib.Path]
) -> Iterator[tuple[pathlib.Path, int, str]]:
    """Without comments, with continued lines joined, and with the files that are included."""
    opened.append(path.resolve())
    begun = ""
    for number, raw in enumerate(text.lines(path), 1):
        line = begun + _COMMENT.sub("", raw).rstrip()
        if number > MAX_LINES or len(line) > text.MAX_LINE:
            raise InputError(path, number, None, f"the limit is {MAX_LINES:,} lines, of 1 MiB.")
        begun = line[:-1] if line.endswith("\\") else ""
        if not begun and (include := _INCLUDE.fullmatch(line)):
            name = include[1].replace("%c", settings.text("ClusterName").lower())
            for file in _included(path, number, name, opened[0].parent):
                if file.resolve() in opened or len(opened) >= MAX_FILES:
                    problem = f"{file} is included twice, or is one of over {MAX_FILES:,} files."
                    raise InputError(path, number, "Include", problem)
                yield from _lines(file, settings, opened)
        elif not begun:
            yield path, number, line
    yield path, number if begun else 0, begun


def _included(path: pathlib.Path, line: int, name: str, folder: pathlib.Path) -> list[pathlib.Path]:
    """A copy of /etc/slurm may be anywhere, so files beside it come before those at their path."""
    whole = folder / name
    parts = pathlib.Path(name).parts
    beside = [folder.joinpath(*parts[at:]) for at in range(1, len(parts)) if parts[0] == "/"]
    for place in (*beside, whole):
        if found := [file for file in sorted(place.parent.glob(place.name)) if file.is_file()]:
            return found
    if "*" in name and any(place.parent.is_dir() for place in (*beside[:-1], whole)):
        return []
    raise InputError(path, line, "Include", f"there is no file {name}. Copy it beside this one.")
