"""Gives a program another socket in its own one's place, with all that it had set up on that."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import socket
import struct
import time

from slurm_bridge.runner import linux, workers
from slurm_bridge.runner.network import dialing
from slurm_bridge.runner.seccomp import Stopped

_ADD_TO_EPOLL, _DELETE_FROM_EPOLL, _LEAST_TTL = 1, 2, 21
_SOCKET, _TCP = socket.SOL_SOCKET, socket.IPPROTO_TCP
# Not the buffers' sizes, which the kernel tunes better than it would after any setting.
_OPTIONS = (
    *((_SOCKET, name) for name in (socket.SO_KEEPALIVE, socket.SO_LINGER, socket.SO_OOBINLINE)),
    *((_SOCKET, name) for name in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO, socket.SO_RCVLOWAT)),
    *((_TCP, name) for name in (socket.TCP_NODELAY, socket.TCP_CORK, socket.TCP_USER_TIMEOUT)),
    *((_TCP, name) for name in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)),
    (socket.IPPROTO_IP, socket.IP_TOS),
)
_JUST_MADE, _MAKING_SECONDS, _REMEMBERED_SECONDS, _REMEMBERED_THREADS = 0, 0.5, 30, 1024
# By thread: until when they are good, and the descriptors of its epoll instances.
_epolls: dict[int, tuple[float, list[int]]] = {}
_EVENT = struct.Struct("=IQ" if os.uname().machine == "x86_64" else "IQ")


def swap(call: Stopped, old: socket.socket, new: socket.socket) -> None:
    for level, name in _OPTIONS:
        new.setsockopt(level, name, old.getsockopt(level, name, 16))
    os.set_blocking(new.fileno(), blocking := os.get_blocking(old.fileno()))
    flags, watches = os.O_CLOEXEC, []
    # A process that has forbidden core dumps hides these.
    with contextlib.suppress(PermissionError):
        flags &= int(call.look_up(f"fdinfo/{call.descriptor}").split()[3], 8)
        watches = [] if blocking else _watches(call, os.fstat(old.fileno()).st_ino)
    if watches:
        workers.start(_watch_again, call, old.fileno(), new.fileno(), watches).join()
    call.replace(new.fileno(), flags)


class Pending:
    """A socket that goes on connecting until it is told the outcome, so no program need wait.

    It dials a listener that drops all. The other end then dials it, and TCP joins the two.
    """

    def __init__(self, family: int) -> None:
        self._deaf, self._ours, self.theirs = (socket.socket(family) for _ in range(3))
        for end in (self._deaf, self._ours):
            end.setsockopt(_SOCKET, socket.SO_REUSEPORT, 1)
        for end in (self._ours, self.theirs):
            end.setsockopt(_TCP, socket.TCP_CONGESTION, b"reno")
        self._deaf.setsockopt(socket.IPPROTO_IP, _LEAST_TTL, 255)
        self._deaf.bind((dialing.spelled("127.0.0.1", family), 0))
        self._deaf.listen()
        self._ours.bind(self._deaf.getsockname())
        self.theirs.setblocking(False)
        self.theirs.connect_ex(self._deaf.getsockname())
        self._address = self.theirs.getsockname()

    def succeed(self) -> socket.socket:
        """Return the other end."""
        with self._deaf:
            self._ours.settimeout(1)
            self._ours.connect(self._address)
        return self._ours

    def fail(self) -> None:
        """The kernel refuses the socket's next try, which comes within seconds."""
        self._deaf.close()
        self._ours.close()


def forget_epolls() -> None:
    """One is about to be made."""
    _epolls.clear()
    _epolls[_JUST_MADE] = (time.monotonic() + _MAKING_SECONDS, [])


def _watches(call: Stopped, inode: int) -> list[tuple[int, bytes]]:
    """The epoll instances that watch a socket, and for what. nginx and Netty add it early."""
    found = []
    entry = rb"tfd: +%d events: +(\w+) data: +(\w+) .*ino:%x " % (call.descriptor, inode)
    for epoll in filter(call.may_be_in, _epolls_of(call.thread)):
        with contextlib.suppress(FileNotFoundError):
            for events, data in re.findall(entry, call.look_up(f"fdinfo/{epoll}")):
                found.append((epoll, _EVENT.pack(int(events, 16), int(data, 16))))
    return found


def _epolls_of(thread: int) -> list[int]:
    """Remembered, as looking through a server's descriptors takes many milliseconds."""
    now, folder = time.monotonic(), f"/proc/{thread}/fd"
    good_until, found = _epolls.get(thread, (0, []))
    if now < good_until:
        return found
    found = []
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"{folder}/{name}") == "anon_inode:[eventpoll]":
                found.append(int(name))
    if len(_epolls) > _REMEMBERED_THREADS:
        forget_epolls()
    if now > _epolls.get(_JUST_MADE, (0, []))[0]:
        _epolls[thread] = (now + _REMEMBERED_SECONDS, found)
    return found


def _watch_again(call: Stopped, old: int, new: int, watches: list[tuple[int, bytes]]) -> None:
    """epoll knows a socket by its number too, so this thread takes a table of its own."""
    with contextlib.suppress(OSError):
        linux.unshare(linux.OWN_DESCRIPTORS)
        old, new = (fcntl.fcntl(each, fcntl.F_DUPFD, call.descriptor + 1) for each in (old, new))
        for socket_, change in ((old, _DELETE_FROM_EPOLL), (new, _ADD_TO_EPOLL)):
            os.dup2(socket_, call.descriptor)
            for epoll, event in watches:
                linux.call("epoll_ctl", call.borrow(epoll), change, call.descriptor, event)
