"""A cache's files. Each ends in a seal, by which any later change shows without reading it all.

The seal has the file's own name, length and time of change, and where its notes begin.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import BinaryIO

from slurm_bridge.runner import shapes

VERSION = 2
DRAFT = ".draft"
_SEAL_BYTES = 320


@contextlib.contextmanager
def writing(path: str, notes: shapes.Json) -> Iterator[BinaryIO]:
    """The file appears whole or not at all. `notes` can be added to until then."""
    draft = f"{path}.{os.urandom(6).hex()}{DRAFT}"
    try:
        with open(draft, "x+b") as file:
            os.fchmod(file.fileno(), 0o644)
            yield file
            start = file.seek(0, os.SEEK_END)
            length = start + file.write(json.dumps(notes).encode()) + _SEAL_BYTES
            # In the past, so that a change within this second shows too.
            changed = int(time.time()) - 2
            seal = [VERSION, os.path.basename(path), length, changed, start]
            file.write(json.dumps(seal).encode().ljust(_SEAL_BYTES))
            file.flush()
            os.fsync(file.fileno())
        os.utime(draft, (time.time(), changed))
        # Where locks do not hold, another may have been quicker. To replace its file would take
        # that from the jobs on other nodes.
        if read(path, os.getuid()) != notes:
            os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def read(path: str, owner: int) -> shapes.Json | None:
    """The notes of a file that is as its owner sealed it, and that nobody else can change."""
    with contextlib.suppress(OSError, ValueError), open_plain(path) as file:
        found = os.fstat(file.fileno())
        if found.st_uid != owner or found.st_mode & 0o022:
            return None
        end = file.seek(-_SEAL_BYTES, os.SEEK_END)
        expected = [VERSION, os.path.basename(path), found.st_size, int(found.st_mtime)]
        if isinstance(seal := json.loads(file.read()), list) and seal[:-1] == expected:
            notes: shapes.Json = json.loads(file.read(end - file.seek(seal[-1])))
            return notes
    return None


def open_plain(path: str) -> BinaryIO:
    """In a folder that others can write, a name may be a link or a FIFO."""
    return open(path, "rb", 0, opener=lambda x, _: os.open(x, os.O_NONBLOCK | os.O_NOFOLLOW))
