"""The files that commands read, and their standard output."""

import contextlib
import pathlib
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from sluice.core.errors import SluiceError

File = Annotated[pathlib.Path, typer.Argument(metavar="FILE", help="A file, or - for stdin.")]


def write(text: str) -> None:
    """In UTF-8 whatever the locale, as that is what kubectl reads."""
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def reading(file: pathlib.Path, limit: int) -> Iterator[bytes]:
    """One byte past the limit, for the reader to refuse. Its errors get the file's name."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as f:
            data = f.read(limit + 1)
    except OSError as error:
        raise SluiceError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    try:
        yield data
    except SluiceError as error:
        raise SluiceError(f"{file}: {error}") from None
