"""Reads and writes one account's spool, as that account.

So a symlink in a spool leads nowhere that its owner could not go, and the spool may be on a file
system that squashes root. Requests and replies are lines of JSON.
"""

from __future__ import annotations

import base64
import bisect
import contextlib
import errno
import functools
import hashlib
import json
import os
import pathlib
import shutil
import stat
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from slurm_bridge import archives
from slurm_bridge.runner import formats, freshness, log_files
from slurm_bridge.runner.images import caches, fetching, pruning

CHUNK_BYTES = 256 << 10
_OUTPUT_BYTES = 1024
_USAGE_BYTES = 16 << 10
_MOST_RINGS = 1000
_ENTRY = "start.py"
# Importing makes no garbage, so looking for some would only slow each job's start.
_START = """import gc, os, sys, time
gc.disable()
patience = int(os.environ.pop("SLUICE_PATIENCE", 0))
try:
    from slurm_bridge.runner.main import main
except (ImportError, SyntaxError, AttributeError, OSError):
    if not patience:
        raise
    time.sleep(1)
    os.environ["SLUICE_PATIENCE"] = str(patience - 1)
    os.execv(sys.executable, [sys.executable, "-E", "-S", "-X", "utf8", *sys.argv])
gc.freeze()
gc.enable()
main()
"""
_LASTING = (PermissionError, FileNotFoundError, NotADirectoryError)


def create(folder: str, files: dict[str, str], link: str = "") -> str:
    """Make ACCOUNT/pods/UID or a pull's folder, and return the runner. A job may read its files."""
    try:
        return _create(pathlib.Path(folder), files, link)
    except OSError as error:
        if error.errno in pruning.FULL:
            pruning.make_room(caches.own(folder.rsplit("/", 2)[0]).folder)
        raise


def _create(pod: pathlib.Path, files: dict[str, str], link: str) -> str:
    _make_private(pod.parents[1])
    pod.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if name == formats.WORKLOAD or not (pod / name).exists():
            replace(str(pod / name), text)
    if link and not os.path.lexists(link):
        pathlib.Path(link).parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):  # Another bridge may share the spool.
            pathlib.Path(link).symlink_to("..")
    return runner(str(pod))


def create_volume(folder: str) -> None:
    """Make ACCOUNT/volumes/NAME, which a pod on a kubelet can write, whatever its user."""
    volume = pathlib.Path(folder)
    _make_private(volume.parents[1])
    volume.parent.mkdir(mode=0o700, exist_ok=True)
    volume.mkdir(exist_ok=True)
    volume.chmod(volume.stat().st_mode | 0o777)
    # What such a pod writes is its own user's. This default ACL lets the account change it too.
    entries = ((1, 7, 0), (2, 7, os.getuid()), (4, 5, 0), (0x10, 7, 0), (0x20, 5, 0))
    with contextlib.suppress(OSError):
        acl = b"".join(struct.pack("<HHI", *entry) for entry in entries)
        os.setxattr(volume, "system.posix_acl_default", struct.pack("<I", 2) + acl)


def _make_private(account: pathlib.Path) -> None:
    # A default ACL overrules the umask, but not the mode.
    account.mkdir(mode=0o700, exist_ok=True)
    if account.lstat().st_mode & 0o022:
        with contextlib.suppress(OSError):
            account.rmdir()  # While it is empty, nobody else can have put anything there.
            account.mkdir(mode=0o700)
    found = account.stat()
    # Whoever owns a symlink here can point it elsewhere later.
    if {found.st_uid, account.lstat().st_uid} != {os.getuid()} or found.st_mode & 0o022:
        raise PermissionError(f"{account} must belong to the account, and be writable by it alone")


def create_group(folder: str, spools: dict[str, str], gang: str) -> str:
    """Make ACCOUNT/groups/NAME for pods whose spools are ready, and return the runner."""
    group = pathlib.Path(folder)
    group.mkdir(parents=True)
    for index, spool in spools.items():
        (group / index).symlink_to(os.path.relpath(spool, group))
    if gang:
        (group / formats.MARKS).mkdir()
        replace(str(group / formats.GANG), gang)
    return runner(folder)


def leave_group(folder: str, index: int) -> None:
    """The folder goes with its last pod."""
    with contextlib.suppress(FileNotFoundError):
        pathlib.Path(folder, str(index)).unlink(missing_ok=True)
        with os.scandir(folder) as entries:
            if any(entry.is_symlink() for entry in entries):
                return
        shutil.rmtree(folder)


def runner(folder: str) -> str:
    """Each release has a folder of its own, so an upgrade never changes a queued or running job.

    It is not a zip file, as Python would then compile it anew for every job.
    """
    digest, sources = _runner_sources()
    home = pathlib.Path(folder).parents[1] / "runners" / digest
    # Each file, as a purge by access time takes the sources, which Python reads only once.
    for name, data in sources.items():
        if not os.path.lexists(f"{home}/{name}"):
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            replace(str(home / name), data.decode())
    return str(home / _ENTRY)


@functools.cache
def _runner_sources() -> tuple[str, dict[str, bytes]]:
    sources = dict(sorted(archives.sources("slurm_bridge.runner")))
    sources["slurm_bridge/__init__.py"] = b""
    sources[_ENTRY] = _START.encode()
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:16], sources


def replace(path: str, text: str) -> None:
    draft = pathlib.Path(f"{path}.new")
    with _open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
        file.write(text.encode())
    draft.replace(path)


def overwrite(path: str, text: str) -> None:
    """In place, which NFS shows to other nodes at once."""
    with _open(pathlib.Path(path), os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
        file.write(text.encode())


def remove(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)


def discard(paths: list[str]) -> None:
    for path in paths:
        pathlib.Path(path).unlink(missing_ok=True)


def exist(paths: list[str]) -> list[bool]:
    return list(map(freshness.exists, paths))


def whole(folders: list[str]) -> list[bool]:
    """Whether each spool still has the files that it was made with, as a purge takes any."""
    needed = (formats.WORKLOAD, formats.DOORBELL, formats.JOURNAL)
    return [all(freshness.exists(f"{folder}/{name}") for name in needed) for folder in folders]


def unstarted(folders: list[str]) -> list[bool]:
    """Whether surely no runner has begun. A purge may take its mark, but empties no journal."""
    return [
        is_whole
        and not freshness.exists(f"{folder}/{formats.STARTED}")
        and not _ending(f"{folder}/{formats.JOURNAL}", 1)
        for folder, is_whole in zip(folders, whole(folders))
    ]


def bar(folders: list[str]) -> list[bool]:
    """Make the mark of a start before any runner does, so that none ever runs the pod."""
    barred = unstarted(folders)
    for index, folder in enumerate(folders):
        try:
            if barred[index]:
                pathlib.Path(folder, formats.STARTED).touch(exist_ok=False)
        except OSError:
            barred[index] = False
    return barred


def take_rings(folder: str) -> list[str]:
    """The uids of the pods whose runners have left a mark there since the last call."""
    try:
        names = freshness.names_in(folder)[:_MOST_RINGS]
    except FileNotFoundError:
        # If a runner made it, this node could go on for a minute believing that it is missing.
        for path in (pathlib.Path(folder).parent, pathlib.Path(folder)):
            with contextlib.suppress(OSError):
                path.mkdir()
        return []
    for name in names:
        with contextlib.suppress(OSError):
            pathlib.Path(folder, name).unlink()
    return [name.partition(".")[0] for name in names]


def reports(folders: list[str]) -> list[str]:
    """The last whole line of each pod's journal, or nothing where there is none to read."""
    found = []
    # Raises where the file system is not mounted, which must not read as "no report".
    for parent in {folder.rpartition("/")[0] for folder in folders}:
        pathlib.Path(parent).stat()
    for folder in folders:
        lines = _ending(f"{folder}/{formats.JOURNAL}", CHUNK_BYTES).split("\n")[:-1]
        found.append(next((line for line in reversed(lines) if _is_json(line)), ""))
    return found


def outputs(folders: list[str]) -> list[str]:
    paths = (f"{folder}/{formats.RUNNER_OUTPUT}" for folder in folders)
    return [_ending(path, _OUTPUT_BYTES).strip() for path in paths]


def usages(folders: list[str]) -> list[str]:
    paths = (pathlib.Path(folder, formats.USAGE) for folder in folders)
    return [_ending(path, _USAGE_BYTES).partition("\n")[0] for path in paths]


def read(log: str, offset: int) -> tuple[str, int]:
    """The whole records that follow an offset, or the oldest that are left, and their end."""
    starts = log_files.segments(log)
    for start in starts[max(0, bisect.bisect(starts, offset) - 1) :]:
        offset = max(offset, start)
        path = pathlib.Path(formats.segment_path(log, start))
        with contextlib.suppress(FileNotFoundError), _open(path) as file:
            file.seek(offset - start)
            data = file.read(CHUNK_BYTES)
            if size := data.rfind(b"\n") + 1:
                return base64.b64encode(data[:size]).decode(), offset + size
    return "", offset


def tail_offset(log: str, lines: int) -> int:
    """Where the last lines of a log begin. A line may span several records."""
    tag = slice(formats.TIME_WIDTH + 1, formats.TIME_WIDTH + 2)
    last = True
    for start in reversed(log_files.segments(log)):
        path = pathlib.Path(formats.segment_path(log, start))
        with contextlib.suppress(FileNotFoundError), _open(path) as file:
            for end, record in _records_backwards(file):
                if last or record[tag] == formats.FULL_LINE:
                    if lines == 0:
                        return start + end
                    lines -= 1
                last = False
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


def _open(path: pathlib.Path, flags: int = os.O_RDONLY) -> BinaryIO:
    descriptor, _ = _open_regular(path, flags)
    return os.fdopen(descriptor, "wb") if flags else os.fdopen(descriptor, "rb")


def _open_regular(path: pathlib.Path | str, flags: int) -> tuple[int, int]:
    """The descriptor, and the file's size."""
    # Without O_NONBLOCK, a FIFO in a log's place would hang this worker.
    try:
        try:
            descriptor = os.open(path, flags | os.O_NONBLOCK, 0o600)
        except FileNotFoundError:
            freshness.notice(str(path))
            descriptor = os.open(path, flags | os.O_NONBLOCK, 0o600)
    except OSError as error:
        # One pod's loop of symlinks must not pass for an outage of the account's whole spool.
        if error.errno in (errno.ELOOP, errno.ENXIO, errno.EISDIR, errno.ENAMETOOLONG):
            raise PermissionError(f"{path} is not a regular file") from None
        raise
    freshness.renew(descriptor)
    found = os.fstat(descriptor)
    if not stat.S_ISREG(found.st_mode):
        os.close(descriptor)
        raise PermissionError(f"{path} is not a regular file")
    return descriptor, found.st_size


def _ending(path: pathlib.Path | str, size: int) -> str:
    """With few calls, as each running pod's journal is read at each tick."""
    with contextlib.suppress(*_LASTING):
        descriptor, length = _open_regular(path, os.O_RDONLY)
        try:
            data = os.pread(descriptor, min(size, length), max(0, length - size))
        finally:
            os.close(descriptor)
        return data.decode(errors="replace")
    return ""


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


_OPERATIONS: tuple[Callable[..., Any], ...]
_OPERATIONS = (
    create,
    fetching.presence,
    create_volume,
    create_group,
    leave_group,
    runner,
    replace,
    overwrite,
    remove,
    discard,
    exist,
    whole,
    unstarted,
    bar,
    take_rings,
    reports,
    outputs,
    usages,
    read,
    tail_offset,
    log_files.length,
)


def main() -> None:
    uid, gid, groups = json.loads(sys.argv[1])
    _runner_sources()  # While they can still be read.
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
            reply = {"error": str(error), "lasting": isinstance(error, _LASTING)}
            reply["full"] = error.errno in pruning.FULL
        print(json.dumps(reply), flush=True)
