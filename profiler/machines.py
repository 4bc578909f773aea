"""Reads a machine's files, live or captured, so that a bad one costs only the value in it."""

from __future__ import annotations

import dataclasses
import itertools
import os
import pathlib
import threading
import time
from collections.abc import Callable, Mapping

from profiler import values
from profiler.values import Json, Values

MAX_FILE_BYTES = 32 << 20
# No list in a profile is longer.
MAX_DEVICES = 64
_CHUNK = 1 << 16


@dataclasses.dataclass(frozen=True)
class Machine:
    """Paths are given without the leading slash."""

    root: pathlib.Path = pathlib.Path("/")
    # False for a capture, on which nothing can be timed or run.
    live: bool = True

    def path(self, name: str) -> pathlib.Path:
        path = self.root / name
        # An absolute link would show the machine that reads the capture.
        if not self.live and not _real(path).is_relative_to(_real(self.root)):
            raise ValueError(f"/{name} is a link that leads out of the capture")
        return path

    def text(self, name: str) -> str:
        try:
            with self.path(name).open(encoding="utf-8-sig", errors="replace") as file:
                # In parts: /proc/sys refuses a large read.
                parts = iter(lambda: file.read(_CHUNK), "")
                text = "".join(itertools.islice(parts, MAX_FILE_BYTES // _CHUNK + 1))
        except OSError as error:
            raise type(error)(f"cannot read /{name}: {error.strerror}") from None
        if len(text) > MAX_FILE_BYTES:
            raise ValueError(f"/{name} is over {MAX_FILE_BYTES >> 20} MiB")
        return text.strip()

    def optional(self, name: str) -> str:
        """Empty for a file that only some machines have, or that only root can read."""
        try:
            return self.text(name)
        except OSError:
            return ""

    def number(self, name: str) -> int:
        text = self.text(name)
        try:
            return int(text, 16 if text.lower().startswith("0x") else 10)
        except ValueError:
            raise ValueError(f"/{name} holds {text[:20]!r}, which is no number") from None

    def amount(self, name: str) -> int:
        if (found := self.number(name)) < 0:
            raise ValueError(f"/{name} holds a negative number")
        return found

    def fields(self, name: str, separator: str | None = ":") -> dict[str, str]:
        """The lines of a file as names and values. The first of each name counts."""
        pairs = (line.split(separator, 1) for line in reversed(self.text(name).splitlines()))
        return {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}

    def entries(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.path(folder)))  # noqa: PTH208
        except OSError as error:
            raise type(error)(f"cannot list /{folder}: {error.strerror}") from None

    def glob(self, pattern: str) -> list[str]:
        return sorted(str(path.relative_to(self.root)) for path in self.root.glob(pattern))

    def has(self, name: str) -> bool:
        return os.path.lexists(self.root / name)


def _real(path: pathlib.Path) -> pathlib.Path:
    """Unlike `Path.resolve`, this leaves a loop of links for the read to report."""
    return pathlib.Path(os.path.realpath(path))


def attempt(probe: Callable[[], Json]) -> Json:
    try:
        return probe()
    except values.Absent as error:
        return values.absent(str(error))
    except (OSError, ValueError) as error:
        return values.unknown(str(error))
    except (LookupError, ArithmeticError) as error:
        return values.unknown(f"the machine's files make no sense: {error!r}")


def collect(probes: Mapping[str, Callable[[], Json]], seconds: float) -> Values:
    """Run each in a thread, as a read from a hung device cannot be interrupted."""
    found: Values = {}

    def run(name: str) -> None:
        found[name] = attempt(probes[name])

    threads = [threading.Thread(target=run, args=[name], daemon=True) for name in probes]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    hung = values.unknown(f"there was no answer within {seconds:g} s; a device may be hung")
    return {name: found.get(name, hung) for name in probes}
