"""Opens users' files, and words the errors about them."""

import contextlib
import difflib
import gzip
import io
import pathlib
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from sluice.core.errors import SluiceError
from slurm_bridge import texts

MAX_BYTES = 2**31
MAX_LINE = 2**20
BEGINNING = 2**14


class InputError(SluiceError):
    def __init__(self, file: object, line: int | None, field: str | None, problem: str) -> None:
        place = [str(file), f"line {line}" if line else None, field]
        super().__init__(f"{', '.join(filter(None, place))}: {problem}")

    def __reduce__(self) -> tuple[type[SluiceError], tuple[str]]:
        return SluiceError, (str(self),)  # To leave a sweep's worker.


def beginning(path: pathlib.Path) -> str:
    with _opened(path) as file:
        return file.read(BEGINNING)


def lines(path: pathlib.Path) -> Iterator[str]:
    for block in blocks(path):
        yield from io.StringIO(block)


def blocks(path: pathlib.Path, most: int = MAX_BYTES) -> Iterator[str]:
    """A text file, which may be compressed with gzip, in pieces that end with a line."""
    for block in pieces(path, most):
        if len(block) == 2 * MAX_LINE and not block.endswith("\n"):
            raise InputError(path, None, None, "it is not a text file with lines under 1 MiB.")
        yield block


def pieces(path: pathlib.Path, most: int = MAX_BYTES) -> Iterator[str]:
    """The same, for JSON, which may be all one line."""
    size = 0
    with _opened(path) as file:
        while piece := file.read(MAX_LINE):
            piece += file.readline(MAX_LINE)
            size += len(piece)
            if size > most:
                raise InputError(path, None, None, f"it holds more than {most // 2**20:,} MiB.")
            if "\0" in piece:
                raise InputError(path, None, None, "it is not a text file.")
            yield piece


@contextlib.contextmanager
def _opened(path: pathlib.Path) -> Iterator[IO[str]]:
    try:
        if path.exists() and not path.is_file():
            raise InputError(path, None, None, "it is not an ordinary file. Save it to one first.")
        with path.open("rb") as raw:
            source = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            # Old logs have Latin-1 names in their comments.
            yield io.TextIOWrapper(source, texts.encoding(source.peek(4)), errors="replace")
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"{error}. Check that it is complete"
        raise InputError(path, None, None, f"it cannot be read: {cause}.") from error


def plain(word: str) -> str:
    """A name without its letter case and punctuation."""
    return re.sub(r"[\W_]", "", word.lower())


def suggest(word: str, known: Iterable[str]) -> str:
    names = {plain(name): name for name in known}
    if close := difflib.get_close_matches(plain(word)[:200], names, n=1):
        return f"Did you mean {_printable(names[close[0]])}?"
    listed = ", ".join(map(_printable, list(names.values())[:20]))
    return f"There are: {listed or 'none'}{', and more' * (len(names) > 20)}."


def listed(names: Iterable[str]) -> str:
    """The first few, in order."""
    shown = sorted(names)
    more = f" and {len(shown) - 5:,} more" if len(shown) > 5 else ""
    return ", ".join(map(_printable, shown[:5])) + more


def _printable(name: str) -> str:
    return name if name.isprintable() and len(name) <= 60 else quote(name)


def quote(value: object) -> str:
    shown = repr(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."


def misspelt(word: str, known: Iterable[str]) -> str | None:
    """The name that a word misses by a letter or so, or is short for."""
    names = {plain(name): name for name in known}
    close = difflib.get_close_matches(plain(word)[:200], names, n=1, cutoff=0.83)
    close += [name for name in names if len(plain(word)) >= 3 and name.startswith(plain(word))]
    return names[close[0]] if close else None
