"""Writes files that outlast a power cut. It needs only the standard library."""

from __future__ import annotations

import os
import pathlib


def write(
    path: pathlib.Path, content: str | bytes, mode: int = 0o600, *, settle: bool = True
) -> None:
    """After a power cut, the file has its new content or, without `settle`, perhaps its old."""
    draft = path.with_name(f".{path.name}.new")
    try:
        with draft.open("wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if settle:
        settle_folder(path.parent)


def settle_folder(path: pathlib.Path) -> None:
    """Make all that has been written in a folder outlast a power cut."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
