"""Shows an image's tree as a read-only file system, by the kernel's FUSE protocol.

Nothing in it ever changes, so the kernel may keep each answer for good, and need not open files.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import socket
import stat
import struct
import threading
from collections.abc import Callable, Sequence

from slurm_bridge.runner import linux, threads, workers
from slurm_bridge.runner.images.trees import Tree

_DEVICE = "/dev/fuse"
_LOOK_UP, _ATTRIBUTES, _READ_LINK, _READ, _STATISTICS = 1, 3, 5, 15, 17
_BEGIN, _OPEN_FOLDER, _LIST, _CONTROL = 26, 27, 28, 39
# To forget a node, or several, and to break off a request.
_UNANSWERED = (2, 42, 36)
# Reads ahead, lookups in parallel, and links that are cached.
_WISHES, _FOLDERS_NEED_NO_OPENING = 1 | 1 << 18 | 1 << 23, 1 << 24
_FOR_GOOD, _LONGEST_READ = 1 << 32, 128 << 10
_REQUEST, _REPLY = struct.Struct("4xIQQ16x"), struct.Struct("IiQ")
_ENTRY, _LIFE, _NODE = struct.Struct("Q8xQQ8x"), struct.Struct("Q8x"), struct.Struct("6Q12x6I4x")
_RANGE, _NAME = struct.Struct("8xQI"), struct.Struct("QQII")
_ABSENT = _ENTRY.pack(0, _FOR_GOOD, 0) + bytes(_NODE.size)


def is_possible() -> bool:
    with contextlib.suppress(OSError):
        os.close(os.open(_DEVICE, os.O_RDWR))
        return True
    return False


class Mount:
    """A child calls `make`, in namespaces where it may. Its parent then calls `serve`."""

    def __init__(self, paths: Sequence[str], folder: str) -> None:
        self.folder, self._paths = folder, paths
        os.makedirs(folder, exist_ok=True)
        self._ours, self.theirs = socket.socketpair()

    def make(self) -> None:
        device = os.open(_DEVICE, os.O_RDWR)
        owner = f"user_id={os.getuid()},group_id={os.getgid()},allow_other,default_permissions"
        linux.mount_fuse(self.folder, f"fd={device},rootmode=40000,{owner}")
        socket.send_fds(self.theirs, [b"."], [device])
        os.close(device)

    def serve(self) -> None:
        """Until the last process that has the mount has ended."""
        self.theirs.close()
        with self._ours:
            for device in socket.recv_fds(self._ours, 1, 1)[1]:
                os.set_inheritable(device, False)
                threads.start(_serve, device, self._paths)


def _serve(device: int, paths: Sequence[str]) -> None:
    with open(device, "rb", 0), contextlib.closing(Tree(paths)) as tree:
        _Server(device, tree).run()


class _Server:
    def __init__(self, device: int, tree: Tree) -> None:
        self._device, self._tree = device, tree
        self._slow_reads = 0
        self._settled = threading.Condition()
        self._owner = os.getuid(), os.getgid()
        self._handlers: dict[int, Callable[[int, bytes], bytes]] = {
            _BEGIN: self._begin,
            _LOOK_UP: self._look_up,
            _ATTRIBUTES: lambda node, _: _LIFE.pack(_FOR_GOOD) + self._attributes(node),
            _READ_LINK: lambda node, _: tree.read(node),
            _READ: lambda node, body: tree.read(node, *_RANGE.unpack_from(body)),
            _OPEN_FOLDER: lambda node, _: bytes(16),
            _LIST: self._list,
            _STATISTICS: lambda node, _: struct.pack("40x3I28x", 4096, 255, 4096),
        }

    def run(self) -> None:
        """One thread answers quickest. It hands on only the reads that have to wait."""
        room = memoryview(bytearray(_LONGEST_READ))
        while request := self._next():
            (kind, unique, node), body = _REQUEST.unpack_from(request), request[_REQUEST.size :]
            if kind == _READ:
                start, count = _RANGE.unpack_from(body)
                with contextlib.suppress(OSError, struct.error, IndexError):
                    data = self._tree.read_at_once(node, start, room[:count])
                    if data is not None and count <= len(room):
                        self._send(unique, 0, data)
                        continue
                self._hand_on(unique, node, body)
            elif kind not in _UNANSWERED:
                self._answer(kind, unique, node, body)
        # Their descriptors must not be closed under them.
        with self._settled:
            self._settled.wait_for(lambda: not self._slow_reads)

    def _next(self) -> bytes:
        while True:
            try:
                return os.read(self._device, 16384)
            except OSError as error:
                if error.errno != errno.ENOENT:  # With that, a caller has only given up.
                    return b""

    def _hand_on(self, unique: int, node: int, body: bytes) -> None:
        def read() -> None:
            self._answer(_READ, unique, node, body)
            with self._settled:
                self._slow_reads -= 1
                self._settled.notify()

        with self._settled:
            self._slow_reads += 1
        try:
            workers.run(read)
        except (OSError, RuntimeError):  # The account has no thread to spare.
            read()

    def _answer(self, kind: int, unique: int, node: int, body: bytes) -> None:
        # An overlay cannot copy a file up if its flags give any other error.
        failure, data = errno.ENOTTY if kind == _CONTROL else errno.ENOSYS, b""
        if handler := self._handlers.get(kind):
            try:
                failure, data = 0, handler(node, body)
            except Exception:  # Its caller would wait for ever.
                failure = errno.EIO
        self._send(unique, failure, data)

    def _send(self, unique: int, failure: int, data: bytes | memoryview) -> None:
        with contextlib.suppress(OSError):
            os.writev(self._device, (_REPLY.pack(_REPLY.size + len(data), -failure, unique), data))

    def _begin(self, _: int, body: bytes) -> bytes:
        ahead, offered = struct.unpack_from("8xII", body)
        if offered & _FOLDERS_NEED_NO_OPENING:
            del self._handlers[_OPEN_FOLDER]
        return struct.pack("4I2HI40x", 7, 28, ahead, offered & _WISHES, 16, 12, 4096)

    def _look_up(self, folder: int, body: bytes) -> bytes:
        if node := self._tree.entries(folder).get(body[:-1], 0) >> 4:
            return _ENTRY.pack(node, _FOR_GOOD, _FOR_GOOD) + self._attributes(node)
        return _ABSENT

    def _attributes(self, node: int) -> bytes:
        mode, links, changed, size, offset, _ = self._tree.record(node)
        number = offset if stat.S_ISCHR(mode) or stat.S_ISBLK(mode) else 0
        sizes, times = (size, (size + 511) // 512), (changed,) * 3
        return _NODE.pack(node, *sizes, *times, mode, links, *self._owner, number, 4096)

    def _list(self, folder: int, body: bytes) -> bytes:
        (start, room), page = _RANGE.unpack_from(body), bytearray()
        rest = itertools.islice(self._tree.entries(folder).items(), start, None)
        for place, (name, number) in enumerate(rest, start + 1):
            entry = _NAME.pack(number >> 4, place, len(name), number & 15) + name
            entry += bytes(-len(entry) % 8)
            if len(page) + len(entry) > room:
                break
            page += entry
        return bytes(page)
