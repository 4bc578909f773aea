"""What was on the host before a claim. To be missing here is no proof of being the claim's."""

from __future__ import annotations

import dataclasses
import os
import pathlib
import stat
from collections.abc import Iterable, Iterator

from sluice.agent import claims, system


@dataclasses.dataclass(frozen=True)
class Baseline:
    # Whether each was active, and whether it was enabled.
    units: dict[str, dict[str, bool]]
    mounts: frozenset[str]
    processes: frozenset[str]
    entries: frozenset[str]
    services: frozenset[str] = frozenset()
    interfaces: frozenset[str] = frozenset()
    # The files that the journal puts back, which gives them a new date.
    restored: frozenset[str] = frozenset()
    # When it was taken, by the clock that dates files.
    time: float = 0

    @classmethod
    def load(cls, restored: Iterable[str]) -> Baseline:
        saved = system.load(claims.BASELINE)
        units = saved.pop("units")
        lists = {name: frozenset(items) for name, items in saved.items()}
        return cls(
            units, **lists, restored=frozenset(restored), time=claims.BASELINE.stat().st_mtime
        )

    def was(self, unit: str, state: str) -> bool:
        return self.units.get(unit, {}).get(state, False)

    def differs(self, unit: str, states: dict[str, bool]) -> bool:
        """Whether a unit has become active or enabled."""
        return any(is_so and not self.was(unit, state) for state, is_so in states.items())

    def written_since(self, folder: str) -> Iterator[pathlib.Path]:
        """The largest trees in a folder that hold nothing from before the claim."""
        if not system.obstacle(pathlib.Path(folder)):
            for path, found in system.entries(pathlib.Path(folder)):
                # A survey with no interfaces is of the first kind, which covered fewer folders.
                is_new = self.interfaces and str(path) not in self.entries
                yield from [path] if is_new else self._written(path, found)

    def _written(self, path: pathlib.Path, found: os.stat_result) -> list[pathlib.Path]:
        """Only the top of a folder is surveyed, so below that the dates decide."""
        is_new = found.st_ctime >= self.time and str(path) not in self.restored
        if not stat.S_ISDIR(found.st_mode):
            return [path] if is_new else []
        inside = system.entries(path)
        written = [item for entry in inside for item in self._written(*entry)]
        whole = is_new and str(path) not in self.entries and written == [p for p, _ in inside]
        return [path] if whole else written
