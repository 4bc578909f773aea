"""The runner's side: it starts the runtime, and then has the starter run each command."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import signal
import socket
import tempfile
import threading

from slurm_bridge.runner import linux, processes, shapes
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.images import unpacking
from slurm_bridge.runner.images.caches import Image
from slurm_bridge.runner.network.handle import PodNetwork
from slurm_bridge.runner.processes import Command, Process, Streams
from slurm_bridge.runner.sandbox import engines
from slurm_bridge.runner.sandbox.delegated import commands, starter
from slurm_bridge.runner.sandbox.delegated.roots import Root

_START_SECONDS = 300
_PRELOAD = "/etc/ld.so.preload"
_PRELOADED = (
    "would run the image's code before the pod's NetworkPolicies hold, with this site's runtime. "
    "Remove the file, and set LD_PRELOAD."
)
_KILLED = 128 + signal.SIGKILL


class Delegated:
    def __init__(
        self, request: commands.Request, image: Image, user: str, network: PodNetwork
    ) -> None:
        """The container is the account, and has only `user`'s home."""
        self._request, self._image, self._user, self._network = request, image, user, network
        self._line, self._theirs = processes.pair()
        self._line.settimeout(_START_SECONDS)
        self._sending = threading.Lock()

    def start(self, command: Command, streams: Streams) -> Process:
        folder = self._request.folder
        if not self._image.sif:
            self._copy_image(f"{folder}/root")
        with contextlib.closing(Root(self._image.sif or f"{folder}/root", folder)) as root:
            outer = commands.prepare(self._request, root)
            if self._network.rules and root.has(_PRELOAD):
                raise StartError(f"{_PRELOAD} {_PRELOADED}")
            if self._request.read_only:
                root.make(command.folder)
            runtime = self._start_runtime(outer)
            facts = {"expected": root.expected, "links": root.links, "rules": self._network.rules}
            return _First(self, command, streams, facts, runtime)

    def start_beside(self, main: Process, command: Command, streams: Streams) -> Process:
        return _Further(self, command, streams)

    def release(self) -> None:
        self._theirs.close()
        self._line.close()

    def await_end(self) -> None:
        pass

    def order(self, command: Command, streams: Streams, facts: shapes.Json, *given: int) -> None:
        """The order goes before the last three `given`, which are the standard streams."""
        order = {"command": command, "tty": streams.tty, "user": self._user, **facts}
        # In a file, as it may be larger than any message.
        with tempfile.TemporaryFile("w+", dir=self._request.folder) as file, self._sending:
            json.dump(order, file)
            file.seek(0)
            descriptors = [*given[:-3], file.fileno(), *given[-3:], *command.inherited]
            try:
                socket.send_fds(self._line, [b"."], descriptors)
            except OSError:
                raise StartError("sluice-exec, in the container, has ended") from None

    def await_helper(self) -> int:
        """Return its pid, or zero if the starter has failed."""
        while True:
            message, descriptors, sender = processes.receive(self._line)
            if message != starter.LISTENER:
                return sender if message == starter.HELPER else 0
            self._network.answer_calls(descriptors[0])

    def _copy_image(self, root: str) -> None:
        try:
            # Only root could write to Red Hat's /root or /usr/bin, even to make a mount point.
            unpacking.unpack(self._image.files, root, open_folders=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            remedy = "Set spec.pods.scratchDir to a larger folder, or use a smaller image."
            raise StartError(f"{root} has no room for a copy of the image. {remedy}") from None

    def _start_runtime(self, command: Command) -> Process:
        def enter() -> None:
            linux.be_killed_first()
            linux.join_all(self._network.namespaces())
            for number in (1, 2):
                os.dup2(errors.fileno(), number)
            if self._network.own:
                linux.unshare(linux.NEW_UTS)
                socket.sethostname(self._request.hostname)

        with tempfile.TemporaryFile(dir=self._request.folder) as errors:
            with self._theirs:
                runtime = Process(command, self._theirs, enter, needed=[errors.fileno()])
            with contextlib.suppress(OSError):
                if processes.receive(self._line)[0] == starter.READY:
                    return runtime
            runtime.signal(signal.SIGKILL, group=True)
            runtime.wait()
            errors.seek(0)
            cause = engines.cause(errors.read()) or f"no answer in {_START_SECONDS} s"
        raise StartError(f"{self._request.engine.name} could not start the container: {cause}")


class _First(Process):
    """It ends as its runtime does."""

    def __init__(
        self,
        sandbox: Delegated,
        command: Command,
        streams: Streams,
        facts: shapes.Json,
        runtime: Process,
    ) -> None:
        def begin(stdio: list[int], news: socket.socket) -> None:
            self._keeper = runtime._keeper
            sandbox.order(command, streams, facts, news.fileno(), *stdio)
            self.helper = sandbox.await_helper()

        self._start(streams, begin)


class _Further(Process):
    """Its keeper, in the container, sends its exit code."""

    def __init__(self, sandbox: Delegated, command: Command, streams: Streams) -> None:
        def begin(stdio: list[int], news: socket.socket) -> None:
            with theirs:
                sandbox.order(command, streams, {}, theirs.fileno(), news.fileno(), *stdio)

        self._ending, theirs = socket.socketpair()
        self._start(streams, begin)

    def _ask_code(self, flags: int) -> int | None:
        try:
            code = self._ending.recv(1, socket.MSG_DONTWAIT if flags else 0)
        except BlockingIOError:
            return None
        self._ending.close()
        return code[0] if code else _KILLED
