"""Renames a folder of the image. An overlay that an account has mounted can only refuse that."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterator

from slurm_bridge.runner import linux, scratch, seccomp, workers
from slurm_bridge.runner.seccomp import Stopped

RULES: seccomp.Rules = {name: [seccomp.STOP] for name in ("rename", "renameat", "renameat2")}
_WORKING_FOLDER, _PATH_BYTES, _NO_REPLACING = 2**32 - 100, 4096, 1
# It stays on the root's own mount, so it never waits for a shared file system.
_ONE_MOUNT, _IN_ROOT = 0x01, 0x10
# Against a writer that never stops. What it writes after that stays under the old name.
_MERGES = 20
_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC


def answer(call: Stopped) -> None:
    try:
        with _opened(call, _path(call, 0).rstrip("/")):
            workers.run(_rename, call)
    except OSError:
        call.proceed()


def _rename(call: Stopped) -> None:
    """Whatever is unusual is left to the kernel, which also gives the right error."""
    flags = call.arguments[4] & 0xFFFFFFFF if call.name == "renameat2" else 0
    with contextlib.suppress(OSError, RecursionError), contextlib.ExitStack() as stack:
        ends = []
        for which in range(2):
            above, _, name = _path(call, which).rstrip("/").rpartition("/")
            parent = stack.enter_context(_opened(call, f"{above}/"))
            # From here, the kernel does not see that a mount is in the way.
            whole = os.path.join(os.readlink(f"/proc/self/fd/{parent}"), name)
            if flags & ~_NO_REPLACING or linux.mount_points(whole, str(call.thread)):
                raise OSError(errno.EBUSY, "left to the kernel")
            ends.append((parent, name))
        call.finish(_outcome(ends[0], ends[1], flags))
        return
    call.proceed()


def _outcome(source: tuple[int, str], target: tuple[int, str], flags: int) -> int:
    number = 0
    for way in (_move, _move_by_copy):
        try:
            way(source, target, flags)
            return 0
        except OSError as error:
            if (number := error.errno or errno.EIO) != errno.EXDEV:
                break
    return number


def _move_by_copy(source: tuple[int, str], target: tuple[int, str], flags: int) -> None:
    """The source stays whole until its copy is in place."""
    draft = (target[0], f".sluice-{os.urandom(8).hex()}")
    try:
        _link_tree(source, draft)
        _move(draft, target, flags)
    finally:
        scratch.remove(draft[1], draft[0])
    _merge(source, target)


def _merge(source: tuple[int, str], target: tuple[int, str]) -> None:
    """Remove what has been copied, and move what another process has written since."""
    old = os.stat(source[1], dir_fd=source[0], follow_symlinks=False)
    with contextlib.suppress(FileNotFoundError):
        new = os.stat(target[1], dir_fd=target[0], follow_symlinks=False)
        if stat.S_ISDIR(old.st_mode):
            os.chmod(source[1], 0o700, dir_fd=source[0])
            with _both(source, target) as (inner, outer):
                for _ in range(_MERGES):
                    for name in os.listdir(inner):
                        with contextlib.suppress(FileNotFoundError):
                            _merge((inner, name), (outer, name))
                    with contextlib.suppress(OSError):
                        return os.rmdir(source[1], dir_fd=source[0])
            return None
        # An overlay shows two links to one file as two inodes.
        if old.st_nlink > 1 and new.st_nlink > 1:
            return os.unlink(source[1], dir_fd=source[0])
    return _move(source, target, 0)


def _link_tree(source: tuple[int, str], target: tuple[int, str]) -> None:
    found = os.stat(source[1], dir_fd=source[0], follow_symlinks=False)
    if not stat.S_ISDIR(found.st_mode):
        os.link(
            source[1], target[1], src_dir_fd=source[0], dst_dir_fd=target[0], follow_symlinks=False
        )
        return
    os.mkdir(target[1], 0o700, dir_fd=target[0])
    with _both(source, target) as (old, new):
        for name in os.listdir(old):
            with contextlib.suppress(FileNotFoundError):
                _link_tree((old, name), (new, name))
        os.chmod(new, stat.S_IMODE(found.st_mode))
        os.utime(new, ns=(found.st_atime_ns, found.st_mtime_ns))


def _move(source: tuple[int, str], target: tuple[int, str], flags: int) -> None:
    names = os.fsencode(source[1]), os.fsencode(target[1])
    linux.call(
        "syscall", seccomp.NUMBERS["renameat2"], source[0], names[0], target[0], names[1], flags
    )


def _path(call: Stopped, which: int) -> str:
    """From the container's root."""
    folder, place = call.arguments[2 * which : 2 * which + 2]
    if call.name == "rename":
        folder, place = _WORKING_FOLDER, call.arguments[which]
    path = os.fsdecode(call.read(place, _PATH_BYTES).partition(b"\0")[0])
    if path.startswith("/") or not path:
        return path
    start = "cwd" if (folder := folder & 0xFFFFFFFF) == _WORKING_FOLDER else f"fd/{folder}"
    return f"{os.readlink(f'/proc/{call.thread}/{start}')}/{path}"


def _opened(call: Stopped, path: str) -> contextlib.AbstractContextManager[int]:
    how = struct.pack("3Q", os.O_PATH | _FOLDER, 0, _ONE_MOUNT | _IN_ROOT)
    with _closing(os.open(f"/proc/{call.thread}/root", os.O_PATH)) as root:
        asked = (root, os.fsencode(path), how, ctypes.c_size_t(len(how)))
        return _closing(linux.call("syscall", seccomp.NUMBERS["openat2"], *asked))


@contextlib.contextmanager
def _both(*ends: tuple[int, str]) -> Iterator[list[int]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(_closing(os.open(x, _FOLDER, dir_fd=at))) for at, x in ends]


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
