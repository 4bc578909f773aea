"""Starts a process in other namespaces, and carries its input and output.

Joining a PID namespace takes a second fork. The process in between, the keeper, passes the exit
code on. Each dies with its parent, so nothing outlives the runner.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import io
import os
import select
import signal
import socket
import struct
import termios
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from slurm_bridge.runner import formats, linux
from slurm_bridge.runner.errors import StartError

Sink = Callable[[bytes], None]

_UNLOCK_TERMINAL, _GET_TERMINAL_NUMBER = 0x40045431, 0x80045430
# How long a background child may keep a silent pipe open, once the process has ended.
_LINGER_MILLISECONDS = 500
_EXEC_FAILED = 255
_SIGNAL_SECONDS = 0.5
_CREDENTIALS = struct.Struct("3i")
# In place of a number, from a process that has none which would hold here.
OWN_PID = b"\0"


class Command(NamedTuple):
    argv: Sequence[str]
    env: dict[str, str]
    folder: str = "/"
    # Descriptors that it gets besides its standard streams.
    inherited: Sequence[int] = ()
    umask: int = 0o022


class Streams(NamedTuple):
    stdin: bool = False
    tty: bool = False
    # One pipe for both outputs keeps their order, and two keep them apart.
    split: bool = False


def nothing() -> None:
    pass


class Process:
    """The thread that makes one must live until it has ended."""

    def __init__(
        self,
        command: Command,
        streams: Streams | socket.socket,
        enter: Callable[[], None] = nothing,
        settle: Callable[[], None] = nothing,
        needed: Sequence[int] = (),
    ) -> None:
        """`enter` runs in the keeper, with the descriptors `needed`. `settle` runs in the process
        itself, before its program."""

        def fork(stdio: list[int], news: socket.socket) -> None:
            self._keeper = os.fork()
            if self._keeper == 0:
                _keep(command, stdio, news, self._tty, enter, settle, needed)

        self._start(streams, fork)

    def _start(
        self, streams: Streams | socket.socket, begin: Callable[[list[int], socket.socket], None]
    ) -> None:
        self.pid = self._keeper = 0
        # A process of Sluice's own among its children.
        self.helper = 0
        self._code: int | None = None
        self._reaping = threading.Lock()
        self._input: io.FileIO | None = None
        self._outputs: list[io.FileIO] = []
        self._tty = isinstance(streams, Streams) and streams.tty
        stdio = self._connect(streams)
        ours, theirs = pair()
        with ours:
            try:
                begin(stdio, theirs)
            finally:
                theirs.close()
                for descriptor in set(stdio):
                    os.close(descriptor)
            self._await_start(ours)

    @property
    def alive(self) -> bool:
        return self._code is None

    def write(self, data: bytes) -> None:
        """Input that nothing reads any more is dropped."""
        with contextlib.suppress(OSError, ValueError):
            while data and self._input:
                data = data[self._input.write(data) :]

    def end_input(self) -> None:
        if self._input and not self._tty:
            self._input.close()

    def resize(self, width: int, height: int) -> None:
        if self._input and self._tty:
            with contextlib.suppress(OSError, ValueError):
                fcntl.ioctl(self._input, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))

    def signal(self, number: int, *, group: bool = False) -> None:
        if self.alive:
            with contextlib.suppress(OSError):
                os.kill(-self.pid if group else self.pid, number)

    def pass_on(self, number: int) -> None:
        """A signal to the runner. One that the keeper has too was meant for all the processes."""
        if number != signal.SIGTERM or not self._has_heard_slurm():
            self.signal(number, group=self._is_pending(number))

    def _has_heard_slurm(self) -> bool:
        return self._is_pending(signal.SIGCONT) and self.terminated_by_slurm()

    def terminated_by_slurm(self) -> bool:
        """Without cgroups, Slurm signals each process of a job: first CONT, and then TERM.

        The keeper has both blocked, so it shows them as pending.
        """
        give_up = time.monotonic() + _SIGNAL_SECONDS
        while self._is_pending(signal.SIGCONT) and time.monotonic() < give_up:
            if self._is_pending(signal.SIGTERM):
                return True
            time.sleep(0.02)
        return self._is_pending(signal.SIGTERM)

    def _is_pending(self, number: int) -> bool:
        with contextlib.suppress(OSError), open(f"/proc/{self._keeper}/status", "rb") as file:
            masks = [line.split()[1] for line in file if line.startswith(b"ShdPnd:")]
            return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)
        return False

    def finish(self, stdout: Sink, stderr: Sink) -> int:
        """Pass the output on until the process ends, and return its exit code."""
        sinks = {file.fileno(): sink for file, sink in zip(self._outputs, (stdout, stderr))}
        poller = select.poll()
        for descriptor in sinks:
            poller.register(descriptor, select.POLLIN)
        give_up = float("inf")
        while sinks:
            ended = self._reap(os.WNOHANG) is not None
            ready = poller.poll(_LINGER_MILLISECONDS)
            if ended:
                give_up = min(give_up, time.monotonic() + 2)
                # Only a pipe that is still open at the other end can go on for ever.
                endless = not any(event & select.POLLHUP for _, event in ready)
                if not ready or (endless and time.monotonic() > give_up):
                    break
            for descriptor, _ in ready:
                if data := _read(descriptor):
                    sinks[descriptor](data)
                else:
                    poller.unregister(descriptor)
                    del sinks[descriptor]
        return self.wait()

    def wait(self) -> int:
        code = self._reap(0)
        for file in filter(None, (self._input, *self._outputs)):
            file.close()
        assert code is not None
        return code

    def _reap(self, flags: int) -> int | None:
        with self._reaping:
            if self._code is None:
                self._code = self._ask_code(flags)
            return self._code

    def _ask_code(self, flags: int) -> int | None:
        pid, status = os.waitpid(self._keeper, flags)
        return exit_code(status) if pid else None

    def _connect(self, streams: Streams | socket.socket) -> list[int]:
        """The process's ends of its three streams."""
        if isinstance(streams, socket.socket):
            return [os.dup(streams.fileno())] * 3
        if streams.stdin and not streams.tty:
            source, writing = os.pipe()
            self._input = io.FileIO(writing, "w")
        else:
            source = os.open(os.devnull, os.O_RDWR)
        if streams.tty:
            return [source] * 3
        pipes = [os.pipe() for _ in range(1 + streams.split)]
        self._outputs = [io.FileIO(reading) for reading, _ in pipes]
        return [source, pipes[0][1], pipes[-1][1]]

    def _await_start(self, news: socket.socket) -> None:
        failure = ""
        while True:
            message, descriptors, sender = receive(news)
            if descriptors:
                self._input = io.FileIO(descriptors[0], "r+")
                self._outputs = [self._input]
            elif message == OWN_PID:
                self.pid = sender
            elif message.isdigit() and sender == self._keeper:
                self.pid = int(message)
            elif message:
                failure = message.decode(errors="replace")
            else:
                break
        if failure or not self.pid:
            self.wait()
            raise StartError(failure or "the process was killed as it started")


def pair(kind: int = socket.SOCK_SEQPACKET) -> tuple[socket.socket, socket.socket]:
    """The first is for `receive`."""
    ours, theirs = socket.socketpair(type=kind)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    return ours, theirs


def receive(line: socket.socket) -> tuple[bytes, list[int], int]:
    """With any descriptor, and the sender as we see it, whatever its own PID namespace says."""
    room = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_LEN(4)
    data, extras, _, _ = line.recvmsg(65536, room, socket.MSG_CMSG_CLOEXEC)
    found = {kind: value for _, kind, value in extras}
    sender = _CREDENTIALS.unpack(found.get(socket.SCM_CREDENTIALS, bytes(_CREDENTIALS.size)))[0]
    return data, list(memoryview(found.get(socket.SCM_RIGHTS, b"")).cast("i")), sender


def _keep(
    command: Command,
    stdio: list[int],
    news: socket.socket,
    tty: bool,
    enter: Callable[[], None],
    settle: Callable[[], None],
    needed: Sequence[int],
) -> NoReturn:
    try:
        # A finalizer would close a descriptor whose number has been used again.
        gc.disable()
        for number, descriptor in enumerate(stdio):
            os.dup2(descriptor, number)
        close_others(news.fileno(), *command.inherited, *needed)
        for descriptor in command.inherited:
            os.set_inheritable(descriptor, True)
        enter()
        linux.die_with_parent()
        child = os.fork()
        if child == 0:
            linux.die_with_parent()
            os.setsid()
            os.umask(0o022)
            settle()
            become(command, news, tty)
        # A setuid program forgets that it is to die with its parent.
        signal.signal(signal.SIGPWR, lambda *_: os.kill(child, signal.SIGKILL))
        linux.die_with_parent(signal.SIGPWR)
        news.send(b"%d" % child)
        news.close()
        os.closerange(0, 3)
        os._exit(exit_code(os.waitpid(child, 0)[1]))
    except BaseException as error:
        fail(news, error)


def fail(news: socket.socket, error: BaseException) -> NoReturn:
    try:
        news.send((str(error) or repr(error))[:4000].encode(errors="replace"))
    finally:
        os._exit(_EXEC_FAILED)


def close_others(*kept: int) -> None:
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept}:
        with contextlib.suppress(OSError):
            os.close(descriptor)


def become(command: Command, news: socket.socket, tty: bool) -> NoReturn:
    if tty:
        _open_terminal(news)
    os.chdir(command.folder)
    os.umask(command.umask)
    program = find_program(command.argv[0], command.env.get("PATH", ""))
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        os.execve(program, list(command.argv), command.env)
    except OSError as error:
        # A container runtime counts this as the program's own failure.
        os.write(2, os.fsencode(f"exec {program}: {os.strerror(error.errno or 0).lower()}\n"))
        os._exit(_EXEC_FAILED)


def find_program(name: str, path: str) -> str:
    places = [name] if "/" in name else [f"{folder or '.'}/{name}" for folder in path.split(":")]
    for place in places:
        if os.path.isfile(place) and os.access(place, os.X_OK):
            return place
    if "/" not in name:
        raise StartError(f'exec: "{name}": executable file not found in $PATH')
    cause = "permission denied" if os.path.exists(name) else "no such file or directory"
    raise StartError(f'exec: "{name}": {cause}')


def _open_terminal(news: socket.socket) -> None:
    """By hand, as the C library's way may load libraries from the image."""
    master = os.open("/dev/ptmx", os.O_RDWR | os.O_NOCTTY)
    fcntl.ioctl(master, _UNLOCK_TERMINAL, bytes(4))
    (number,) = struct.unpack("I", fcntl.ioctl(master, _GET_TERMINAL_NUMBER, bytes(4)))
    terminal = os.open(f"/dev/pts/{number}", os.O_RDWR)
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    for stream in range(3):
        os.dup2(terminal, stream)
    socket.send_fds(news, [b"terminal"], [master])


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, formats.MAX_RECORD_TEXT)
    except OSError:  # This is how a terminal ends.
        return b""


def exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return 128 - code if code < 0 else code
