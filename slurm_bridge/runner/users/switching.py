"""Answers a container's calls that ask for other users and groups."""

from __future__ import annotations

import array
import contextlib
import errno
import io
import os
import threading
from collections.abc import Callable, Sequence

from slurm_bridge.runner import bpf, linux, seccomp, workers
from slurm_bridge.runner.seccomp import ALLOW, STOP, Stopped, argument, fail
from slurm_bridge.runner.users import credentials, tracing
from slurm_bridge.runner.users.credentials import UNCHANGED, Credentials, Ids
from slurm_bridge.runner.users.identities import Identity

_ALWAYS = (*credentials.CALLS, "setgroups", "getgroups")
CALLS = {*_ALWAYS, "prctl", "arch_prctl"}
# Each with the place of its uid.
_CHOWNS = {"chown": 1, "fchown": 1, "lchown": 1, "fchownat": 2}
# Every program does the second once, as it starts.
_KEEP_CAPABILITIES, _SET_THREAD_POINTER = 8, 0x1002
_MAX_GROUPS, _MAX_FILTERED_GROUPS = 65536, 32
_MAX_CREDENTIALS, _MAX_NAMESPACES = 16384, 64
# A thread's timer slack is passed on just as its ids are. Its last nanoseconds say which it has.
_SLACK = 50_000


def rules(identity: Identity) -> seccomp.Rules:
    """A file can have no other owner, so a `chown` that is allowed succeeds and does nothing."""
    found = {name: [STOP] for name in _ALWAYS}
    for name, place in _CHOWNS.items():
        groups = identity.groups[:_MAX_FILTERED_GROUPS]
        checks = [*_require(place, [identity.uid]), *_require(place + 1, groups)]
        anyone = identity.uid == 0 and "CHOWN" in identity.capabilities
        found[name] = [*(() if anyone else checks), fail(0)]
    if identity.uid == 0:
        for name, option in (("prctl", _KEEP_CAPABILITIES), ("arch_prctl", _SET_THREAD_POINTER)):
            found[name] = [argument(0), (bpf.IF_EQUAL, 0, 1, option), STOP, ALLOW]
    return found


class Switcher:
    def __init__(self, identity: Identity) -> None:
        uids, gids = Ids(*[identity.uid] * 3), Ids(*[identity.gid] * 3)
        self._known = [Credentials(uids, gids, tuple(identity.groups), moved=identity.uid != 0)]
        self._places, self._adding = {self._known[0]: 0}, threading.Lock()
        self._capabilities = identity.capabilities
        self._namespaces: dict[tuple[int, int, int], io.FileIO] = {}

    def answer(self, call: Stopped) -> None:
        # The kernel has its own part to do in those two.
        respond = call.proceed if call.name.endswith("prctl") else call.finish
        try:
            old = self._of(call.thread)
            if call.name == "getgroups":
                call.finish(value=_tell_groups(call, old.groups))
                return
            if (new := self._after(call, old)) != old:
                self._note(call.thread, new)
            if new.must_move and b"\nThreads:\t1\n" in call.look_up("status"):
                workers.run(self._move, call, new, respond)
            else:
                respond()
        except OSError as error:
            call.proceed() if call.name.endswith("prctl") else call.finish(error.errno or errno.EIO)

    def _after(self, call: Stopped, old: Credentials) -> Credentials:
        asked = [number & UNCHANGED for number in call.arguments[:3]]
        if call.name == "arch_prctl":
            return old.in_new_program()
        if call.name == "prctl":
            return old.keeping_capabilities(bool(asked[1]))
        if call.name != "setgroups":
            return old.after(call.name, asked, self._capabilities)
        if asked[0] > _MAX_GROUPS:
            raise OSError(errno.EINVAL, "too many groups")
        groups = array.array("I", call.read(call.arguments[1], 4 * asked[0]))
        return old.in_groups(groups, self._capabilities)

    def _move(self, call: Stopped, new: Credentials, respond: Callable[[], None]) -> None:
        try:
            namespace = self._namespace(call.thread, (new.uids.effective, new.gids.effective))
            # Before the thread goes on, and passes it to a child.
            self._note(call.thread, new._replace(moved=True))
        except OSError:
            respond()
            return
        with contextlib.suppress(OSError), namespace:
            tracing.move(call, namespace.fileno(), respond)

    def _namespace(self, thread: int, ids: tuple[int, int]) -> io.FileIO:
        """One for all of a user's processes, so that they can look at each other."""

        def enter() -> None:
            linux.join(outer.fileno())
            linux.enter_own_users(ids=ids)

        with self._adding, open(f"/proc/{thread}/ns/user", "rb", 0) as outer:
            if (key := (os.fstat(outer.fileno()).st_ino, *ids)) not in self._namespaces:
                if len(self._namespaces) >= _MAX_NAMESPACES:
                    self._namespaces.popitem()[1].close()
                self._namespaces[key] = io.FileIO(linux.namespace_from_child("user", enter))
            return io.FileIO(os.dup(self._namespaces[key].fileno()))

    def _of(self, thread: int) -> Credentials:
        if len(self._known) == 1:
            return self._known[0]
        with open(f"/proc/{thread}/timerslack_ns", "rb", 0) as file:
            place = int(file.read()) - _SLACK
        return self._known[place if 0 <= place < len(self._known) else 0]

    def _note(self, thread: int, new: Credentials) -> None:
        with self._adding:
            if new not in self._places:
                if len(self._known) >= _MAX_CREDENTIALS:
                    raise OSError(errno.EAGAIN, "too many users")
                self._places[new] = len(self._known)
                self._known.append(new)
        with open(f"/proc/{thread}/timerslack_ns", "wb", 0) as file:
            file.write(b"%d" % (_SLACK + self._places[new]))


def _tell_groups(call: Stopped, groups: Sequence[int]) -> int:
    if room := call.arguments[0] & UNCHANGED:
        if room < len(groups):
            raise OSError(errno.EINVAL, "too little room")
        call.write(call.arguments[1], array.array("I", groups).tobytes())
    return len(groups)


def _require(place: int, ids: Sequence[int]) -> list[bpf.Instruction]:
    allowed = [UNCHANGED, *ids]
    tests = [(bpf.IF_EQUAL, len(allowed) - n, 0, number) for n, number in enumerate(allowed)]
    return [argument(place), *tests, fail(errno.EPERM)]
