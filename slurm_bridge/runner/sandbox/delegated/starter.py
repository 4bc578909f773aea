"""The first program in a container. It becomes the container's command, and so is process 1.

It leaves one child behind, which starts probes, hooks and `kubectl exec`. Its standard input is
the line to the runner, on which each message brings the descriptors for one process.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import json
import os
import signal
import socket
from typing import NoReturn

from slurm_bridge.runner import linux, processes, seccomp, shapes
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.users import identities

READY, LISTENER, HELPER = b"ready", b"listener", b"helper"
_MAX_DESCRIPTORS = 16


def main() -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    line = socket.socket(fileno=os.dup(0))
    processes.close_others(line.fileno())
    line.send(READY)
    news, *given = _receive(line)
    _run(news, given, line)


def _receive(line: socket.socket) -> list[int]:
    if not (descriptors := socket.recv_fds(line, 1, _MAX_DESCRIPTORS)[1]):
        os._exit(0)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


def _run(news: int, given: list[int], line: socket.socket | None) -> NoReturn:
    """Only the container's own command has a `line`."""
    with open(given.pop(0)) as file:
        order = json.load(file)
    command = processes.Command(*order["command"])
    places = [0, 1, 2, *command.inherited]
    # Out of the way of the numbers that they are to get.
    news, *given = (fcntl.fcntl(x, fcntl.F_DUPFD_CLOEXEC, max(places) + 1) for x in (news, *given))
    reply = socket.socket(fileno=news)
    try:
        if line:
            _furnish(order, command.folder)
            _leave_helper(line, order["rules"])
        reply.send(processes.OWN_PID)
        for descriptor, place in zip(given, places):
            os.dup2(descriptor, place)
        with contextlib.suppress(PermissionError):  # Some runtimes have done so.
            os.setsid()
        if not command.env.get("HOME"):
            command.env["HOME"] = identities.home_of(order["user"])
        processes.become(command, reply, order["tty"])
    except BaseException as error:
        processes.fail(reply, error)


def _furnish(order: shapes.Json, working_folder: str) -> None:
    # A runtime passes over a mount that it cannot make. And it has found each source by its name,
    # which another container may have given to a symlink meanwhile.
    for target, (device, inode, read_only) in order["expected"].items():
        found, frozen = os.stat(target), os.statvfs(target).f_flag & os.ST_RDONLY
        if (found.st_dev, found.st_ino) != (device, inode) or (read_only and not frozen):
            raise StartError(f'the runtime has not mounted "{target}" as it was asked to')
    for path, target in order["links"].items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(target, path)
    os.makedirs(working_folder, exist_ok=True)
    linux.allow_all_files()
    linux.forbid_new_privileges()


def _leave_helper(line: socket.socket, rules: seccomp.Rules) -> None:
    if rules:
        socket.send_fds(line, [LISTENER], [listener := seccomp.install(rules)])
        os.close(listener)
    # With no signal for its end, it is not among the children that the command's `wait` waits for.
    pid = ctypes.PyDLL(None).syscall(seccomp.NUMBERS["clone"], 0, 0, 0, 0, 0)
    if pid < 0:
        raise StartError("no process can be started in the container")
    if pid == 0:
        _serve(line)


def _serve(line: socket.socket) -> NoReturn:
    processes.close_others(line.fileno())
    linux.name_process("sluice-exec")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    line.send(HELPER)
    while True:
        ending, news, *given = descriptors = _receive(line)
        with contextlib.suppress(OSError):
            if os.fork() == 0:
                _keep(ending, news, given)
        for descriptor in descriptors:
            os.close(descriptor)


def _keep(ending: int, news: int, given: list[int]) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if (child := os.fork()) == 0:
            _run(news, given, None)
        processes.close_others(ending)
        os.write(ending, bytes([processes.exit_code(os.waitpid(child, 0)[1])]))
    finally:
        os._exit(0)
