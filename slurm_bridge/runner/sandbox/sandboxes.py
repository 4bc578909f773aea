"""Where a container's processes run: in an image, or straight on the node."""

from __future__ import annotations

import functools
import os
import signal
import socket
from collections.abc import Sequence
from typing import Protocol

from slurm_bridge.runner import linux, renames
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.images import serving, unpacking
from slurm_bridge.runner.images.caches import Image
from slurm_bridge.runner.network.handle import PodNetwork
from slurm_bridge.runner.processes import Command, Process, Streams, close_others
from slurm_bridge.runner.sandbox import apptainer, layers, mounts
from slurm_bridge.runner.sandbox.engines import Devices, Engine
from slurm_bridge.runner.users import identities, switching
from slurm_bridge.runner.users.choosing import User

# Run by a login shell, which knows `module`. Its arguments: a count, the modules, the command.
# It sets no variable, as the command might have one of that name.
WITH_MODULES = '[ "$1" = 0 ] || module load "${@:2:$1}" || exit; exec "${@:$1+2}"'


class Sandbox(Protocol):
    def start(self, command: Command, streams: Streams) -> Process:
        """Start the container's own command."""

    def start_beside(self, main: Process, command: Command, streams: Streams) -> Process:
        """Start a probe, a hook or `kubectl exec`."""

    def release(self) -> None: ...

    def await_end(self) -> None: ...


class Pause:
    """Process 1 of a pod whose containers see each other's processes."""

    def __init__(self, folder: str, network: PodNetwork) -> None:
        # Where the pod's /proc is mounted, in the pause's own mount namespace.
        self.processes = f"{folder}/proc"
        os.mkdir(self.processes)
        self._lifeline, theirs = socket.socketpair()
        self._keeper = os.fork()
        if self._keeper == 0:
            try:
                close_others(theirs.fileno())
                linux.join_all(network.namespaces(with_network=False))
                linux.enter_own_users(linux.NEW_MOUNTS | linux.NEW_PID)
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
                    linux.mount_new("proc", self.processes)
                    theirs.send(b".")
                    theirs.recv(1)
                else:
                    theirs.close()
                    os.wait()
            finally:
                os._exit(0)
        theirs.close()
        if not self._lifeline.recv(1):
            raise StartError("shareProcessNamespace needs a user namespace, and none can be made")

    def namespaces(self, kind: str) -> list[str]:
        return [f"/proc/{self._keeper}/ns/{name}" for name in ("user", kind)]


class InImage:
    def __init__(
        self,
        engine: Engine,
        image: Image,
        folder: str,
        plan: mounts.Plan,
        *,
        hostname: str,
        user: User,
        pause: Pause | None,
        network: PodNetwork,
        devices: Devices,
        own_users: bool,
    ) -> None:
        """`own_users` says whether the node lets others than Apptainer make a user namespace."""
        self._engine, self._flags = engine, apptainer.device_flags(devices)
        self._network, self._own_users = network, own_users
        self._image, self._folder, self._plan = image, folder, plan
        self._hostname, self._user, self._pause = hostname, user, pause
        self._mounted: list[apptainer.Mounted] = []

    def start(self, command: Command, streams: Streams) -> Process:
        try:
            return self._start(command, streams, self._folder)
        except StartError as error:
            if str(error) != layers.UNSUPPORTED:
                raise
        self.release()
        return self._start(command, streams, None)

    def release(self) -> None:
        for mounted in self._mounted:
            mounted.release()

    def await_end(self) -> None:
        for mounted in self._mounted:
            mounted.await_end()

    def _start(self, command: Command, streams: Streams, layer: str | None) -> Process:
        def enter() -> None:
            self._enter(mounted.pid, ["mnt"])
            linux.unshare(linux.NEW_MOUNTS | linux.NEW_UTS | (0 if self._pause else linux.NEW_PID))
            socket.sethostname(self._hostname)

        def settle() -> None:
            self._plan.apply(command.folder, layer, as_account=not self._user.security)
            self._settle(command, first=True)

        mounted = self._mount(writable=not layer)
        return Process(command, streams, enter, settle, self._network.descriptors)

    def _mount(self, *, writable: bool) -> apptainer.Mounted:
        def enter() -> None:
            linux.join_all(outer)
            if tree:
                (linux.unshare if outer else linux.enter_own_users)(linux.NEW_MOUNTS)
                tree.make()
                # Kept open, or a runtime on a shared file system would lose its own path.
                os.set_inheritable(os.open("/proc/self/ns/mnt", os.O_RDONLY), True)

        # Apptainer's user namespace must be within those that the container joins first.
        outer = self._network.namespaces(with_network=False)
        outer = self._pause.namespaces("mnt") if self._pause else outer
        source, tree = self._image.sif or f"{self._folder}/image", None
        if not self._image.sif and serving.is_possible():
            tree = serving.Mount(self._image.files, source)
        elif not (self._image.sif or os.path.exists(source)):
            unpacking.unpack(self._image.files, source)
        if tree and not (outer or self._own_users):
            self._mounted.append(apptainer.empty(self._engine, f"{self._folder}/empty"))
            outer = [self._apptainers_users]
        mounted = apptainer.Mounted(
            self._engine,
            source,
            self._folder,
            self._plan.binds,
            enter if outer or tree else None,
            writable=writable,
            flags=self._flags,
            tree=tree,
        )
        self._mounted.append(mounted)
        return mounted

    def start_beside(self, main: Process, command: Command, streams: Streams) -> Process:
        def enter() -> None:
            users = self._users_of(main.pid) if self._user.security else None
            self._enter(main.pid, ["uts", "mnt"] if self._pause else ["pid", "uts", "mnt"])
            # It has the runner's memory, and the container's root may have the right to trace it.
            linux.forbid_tracing()
            if users:
                linux.join(users)
                os.close(users)

        settle = functools.partial(self._settle, command, first=False)
        return Process(command, streams, enter, settle, self._network.descriptors)

    def _enter(self, pid: int, kinds: Sequence[str]) -> None:
        linux.be_killed_first()
        root = os.open(f"/proc/{pid}/root", os.O_PATH)
        # Each user namespace holds the next: the network's, the pause's, and Apptainer's.
        outer = self._network.namespaces()
        outer += self._pause.namespaces("pid_for_children") if self._pause else []
        linux.join_all(
            [*outer, self._apptainers_users, *(f"/proc/{pid}/ns/{kind}" for kind in kinds)]
        )
        os.fchdir(root)
        os.chroot(".")
        os.close(root)

    @property
    def _apptainers_users(self) -> str:
        return f"/proc/{self._mounted[-1].pid}/ns/user"

    def _users_of(self, pid: int) -> int:
        """The namespace that a container began in, which its first process may since have left."""
        found = os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
        while True:
            outer = linux.outer_users(found)
            if os.path.samestat(os.fstat(outer), os.stat(self._apptainers_users)):
                os.close(outer)
                return found
            os.close(found)
            found = outer

    def _settle(self, command: Command, *, first: bool) -> None:
        name, security, _ = self._user
        if not command.env.get("HOME"):
            command.env["HOME"] = identities.home_of(name)
        rules = {} if self._plan.read_only_root else renames.RULES
        if identity := identities.resolve(name, security) if security else None:
            if first:
                identities.assume(identity)
            identities.limit(identity)
            rules = rules | switching.rules(identity)
        linux.allow_all_files()
        linux.forbid_new_privileges()
        self._network.watch_calls(rules, identity)


class OnNode:
    """For sites that use environment modules: the node's own files, and no namespaces."""

    def __init__(self, modules: Sequence[str]) -> None:
        self._prefix = ["/bin/bash", "-lc", WITH_MODULES, "sluice", str(len(modules)), *modules]

    def start(self, command: Command, streams: Streams) -> Process:
        return Process(command._replace(argv=[*self._prefix, *command.argv]), streams)

    def start_beside(self, main: Process, command: Command, streams: Streams) -> Process:
        return OnNode.start(self, command, streams)

    def release(self) -> None:
        pass

    def await_end(self) -> None:
        pass
