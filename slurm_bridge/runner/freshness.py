"""Gets past what this node remembers of a shared file system.

NFS and FUSE keep a file's size, and the fact that a name is missing, for up to a minute. These
calls make them ask their server. Where that fails, readers still wait for LATE_SECONDS.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

LATE_SECONDS = 65
_RETRY_SECONDS = 0.25
_HERE, _EMPTY_PATH, _FORCE_SYNC, _BASIC_FIELDS = -100, 0x1000, 0x2000, 0x7FF
_statx = getattr(ctypes.CDLL(None), "statx", lambda *_: None)


def renew(file: str | int) -> None:
    """The size and the content of a file, or the entries of a folder, by path or descriptor."""
    where = (file, b"") if isinstance(file, int) else (_HERE, os.fsencode(file))
    _statx(*where, _EMPTY_PATH | _FORCE_SYNC, _BASIC_FIELDS, ctypes.create_string_buffer(256))


def notice(path: str) -> None:
    """A name that another node may have made, replaced or removed."""
    # NFS believes what it knows of a name for as long as the folder seems unchanged.
    renew(os.path.dirname(path))
    # FUSE looks up afresh a name that is about to be made. No folder can be linked, so none is.
    with contextlib.suppress(OSError):
        os.link("/", path)


def exists(path: str) -> bool:
    notice(path)
    return os.path.lexists(path)


def names_in(folder: str) -> list[str]:
    renew(folder)
    return os.listdir(folder)


def read(path: str) -> str:
    """A file that is written in place, or replaced."""
    notice(path)
    with open(path) as file:
        renew(file.fileno())
        return file.read()


def patiently(attempt: Callable[[], T], seconds: float = LATE_SECONDS) -> T:
    """For what another node has already written, but which may be absent or short here."""
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        with contextlib.suppress(OSError, ValueError):
            return attempt()
        time.sleep(_RETRY_SECONDS)
    return attempt()


def await_json(path: str) -> Any:
    return patiently(lambda: json.loads(read(path)))
