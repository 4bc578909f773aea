"""Reads and writes one account's spool, as that account.

So a symlink in a spool leads nowhere that its owner could not go, and the spool may be on a file
system that squashes root. Requests and replies are lines of JSON.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import pathlib
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from slurm_bridge.runner import formats

CHUNK_BYTES = 256 << 10
_OUTPUT_BYTES = 1024


def create(folder: str, files: dict[str, str]) -> None:
    """Make ACCOUNT/pods/UID. Files that are there stay, as a job may be reading them."""
    pod = pathlib.Path(folder)
    account = pod.parents[1]
    account.mkdir(exist_ok=True)
    found = account.stat()
    if found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise PermissionError(f"{account} must belong to the account, and be writable by it alone")
    pod.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        if not (pod / name).exists():
            write(str(pod / name), data)


def write(path: str, data: str) -> None:
    draft = pathlib.Path(f"{path}.new")
    draft.write_bytes(base64.b64decode(data))
    draft.replace(path)


def remove(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)


def exists(path: str) -> bool:
    return os.path.lexists(path)


def reports(folders: list[str]) -> list[str]:
    """The last whole line of each pod's journal, or nothing where there is none to read."""
    found = []
    for folder in folders:
        lines = _ending(pathlib.Path(folder, formats.JOURNAL), CHUNK_BYTES).split("\n")[:-1]
        found.append(next((line for line in reversed(lines) if _is_json(line)), ""))
    return found


def output(folder: str) -> str:
    return _ending(pathlib.Path(folder, formats.RUNNER_OUTPUT), _OUTPUT_BYTES).strip()


def read(path: str, offset: int) -> str:
    """The whole log records that follow an offset."""
    with contextlib.suppress(FileNotFoundError), _open(pathlib.Path(path)) as file:
        file.seek(offset)
        data = file.read(CHUNK_BYTES)
        return base64.b64encode(data[: data.rfind(b"\n") + 1]).decode()
    return ""


def tail_offset(path: str, lines: int) -> int:
    """Where the last lines of a log begin. A line may span several records."""
    tag = slice(formats.TIME_WIDTH + 1, formats.TIME_WIDTH + 2)
    with contextlib.suppress(FileNotFoundError), _open(pathlib.Path(path)) as file:
        for index, (end, record) in enumerate(_records_backwards(file)):
            if index == 0 or record[tag] == formats.FULL_LINE:
                if lines == 0:
                    return end
                lines -= 1
    return 0


def _records_backwards(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each whole record, last first, with the offset that follows it."""
    end = file.seek(0, os.SEEK_END)
    while end > 0:
        start = file.seek(max(0, end - CHUNK_BYTES))
        *records, unfinished = file.read(end - start).split(b"\n")
        whole = records[1:] if start else records
        if not whole:
            return
        end -= len(unfinished)
        for record in reversed(whole):
            yield end, record
            end -= len(record) + 1


def _open(path: pathlib.Path) -> BinaryIO:
    # Without O_NONBLOCK, a FIFO in a log's place would hang this worker.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise PermissionError(f"{path} is not a regular file")
    return os.fdopen(descriptor, "rb")


def _ending(path: pathlib.Path, size: int) -> str:
    with contextlib.suppress(FileNotFoundError, PermissionError), _open(path) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size).decode(errors="replace")
    return ""


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


_OPERATIONS: tuple[Callable[..., Any], ...]
_OPERATIONS = (create, write, remove, exists, reports, output, read, tail_offset)


def main() -> None:
    uid, gid, groups = json.loads(sys.argv[1])
    if os.geteuid() != uid:
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
    os.umask(0o077)
    operations = {operation.__name__: operation for operation in _OPERATIONS}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            reply = {"result": operations[name](*arguments)}
        except OSError as error:
            lasting = isinstance(error, (PermissionError, FileNotFoundError, NotADirectoryError))
            reply = {"error": str(error), "lasting": lasting}
        print(json.dumps(reply), flush=True)
