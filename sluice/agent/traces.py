"""One thing that a claim has left on the host, with the way to remove it."""

from __future__ import annotations

import dataclasses
import functools
import os
import pathlib
from collections.abc import Callable

from sluice.agent import system

_FOLDER_ITSELF = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclasses.dataclass(frozen=True)
class Trace:
    name: str
    # Raises OSError if it fails. Either way, a second look is what counts.
    remove: Callable[[], object]
    # Set for a file or a mount, so that it is not also reported as left.
    path: str = ""


def file(path: pathlib.Path) -> Trace:
    return Trace(f"file {path}", functools.partial(_remove, path), str(path))


def command(name: str, *argv: str, stdin: str = "", path: str = "") -> Trace:
    return Trace(name, functools.partial(system.require, *argv, stdin=stdin), path)


def _remove(path: pathlib.Path) -> None:
    """By way of open folders, so that nobody can swap one of them for a link meanwhile."""
    folder = os.open("/", os.O_PATH)
    try:
        for name in path.parts[1:-1]:
            above, folder = folder, os.open(name, _FOLDER_ITSELF, dir_fd=folder)
            os.close(above)
        system.remove(pathlib.Path(f"/proc/self/fd/{folder}", path.name))
    finally:
        os.close(folder)
