"""Settings from YAML files and the command line, each with the place that it came from."""

import dataclasses
import functools
import pathlib
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from simulator.inputs import documents, keys, pools, text
from simulator.inputs.distributions import Distribution
from simulator.inputs.text import InputError

_SPELLINGS = {text.plain(key): key for key in keys.KEYS}
FILE_KEYS = ("workload_traces", "cluster_files", "cluster_slurm_conf", "cluster_sacctmgr")


@dataclasses.dataclass(frozen=True)
class _Entry:
    given: Any
    value: Any
    source: object
    line: int | None


@dataclasses.dataclass(frozen=True)
class Settings:
    _entries: Mapping[str, _Entry] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, paths: Iterable[pathlib.Path | str]) -> "Settings":
        """Later files override earlier ones. Files that they name are relative to them."""
        settings = cls()
        for path in map(pathlib.Path, paths):
            is_trace = {".swf", ".csv"} & {suffix.lower() for suffix in path.suffixes}
            for document in [None] if is_trace else documents.read(path):
                if not isinstance(document, documents.Mapping):
                    problem = "it is not YAML settings. A trace goes after --trace."
                    raise InputError(path, None, None, problem)
                settings = settings.updated(document, path)
        return settings

    def __getitem__(self, key: str) -> Any:
        return self._entries[key].value if key in self._entries else keys.KEYS[key][1]

    def given(self) -> dict[str, Any]:
        """What was set, as plain data."""
        return {key: entry.given for key, entry in self._entries.items()}

    def sources(self) -> dict[str, object]:
        """Where each of those was set: a file's path, or a flag."""
        return {key: entry.source for key, entry in self._entries.items()}

    def updated(self, changes: Mapping[str, Any], source: object = "--set") -> "Settings":
        """A key such as workload_pods_cpu_dist.mean changes one part of a setting."""
        entries = dict(self._entries)
        for name, given in changes.items():
            line = changes.lines[name] if isinstance(changes, documents.Mapping) else None
            spelling, _, part = name.partition(".")
            if (key := _SPELLINGS.get(text.plain(spelling))) is None:
                hint = text.suggest(spelling, keys.KEYS)
                raise InputError(source, line, name, f"there is no such setting. {hint}")
            lines = given.lines if isinstance(given, documents.Mapping) else {}
            if part:
                given = _parts(Settings(entries)[key]) | {part: given}
            elif isinstance(given, dict) and key in entries:
                given = _parts(entries[key].value) | given
            try:
                value = _adapter(key).validate_python(given)
            except pydantic.ValidationError as error:
                raise _refusal(error, source, line, key, given, lines) from None
            if isinstance(value, Distribution) and value.ignores(part):
                problem = f"it would change nothing, as the distribution is {value.type}."
                raise InputError(source, line, name, f"{problem} Set the whole of {key}.")
            if key in FILE_KEYS and isinstance(source, pathlib.Path):
                given = value = [_beside(source, item) for item in value]
            entries[key] = _Entry(given, value, source, line)
        return Settings(entries)

    def fault(self, key: str, problem: str) -> InputError:
        entry = self._entries.get(key)
        return InputError(
            entry.source if entry else "settings", entry.line if entry else None, key, problem
        )


@functools.cache
def _adapter(key: str) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(keys.KEYS[key][0])


def _parts(value: object) -> dict[str, Any]:
    if isinstance(value, Distribution):
        return value.model_dump(exclude_unset=True)
    return value if isinstance(value, dict) else {}


def _beside(config: pathlib.Path, name: str) -> str:
    return name if name == "live" or pools.is_inline(name) else str(config.parent / name)


def _refusal(
    error: pydantic.ValidationError,
    source: object,
    line: int | None,
    key: str,
    given: Any,
    lines: Mapping[str, int],
) -> InputError:
    faults = error.errors()
    fault = next((item for item in faults if item["type"] == "extra_forbidden"), faults[0])
    for step in fault["loc"]:
        if isinstance(step, int) and isinstance(given, list):
            given = given[step]
            line, lines = getattr(given, "line", line), getattr(given, "lines", {})
        line = lines.get(str(step), line)
    problem = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if fault["type"] == "extra_forbidden":
        known = (keys.HostEvent if key == "hosts_events" else Distribution).model_fields
        problem = f"there is no such key. {text.suggest(str(fault['loc'][-1]), known)}"
    elif fault["type"] not in ("value_error", "missing"):
        problem = f"{problem.replace('Input', 'it', 1)}, not {text.quote(fault['input'])}"
    field = ".".join(map(str, (key, *fault["loc"])))
    return InputError(source, line, field, problem + "." * (problem[-1] not in ".?"))
