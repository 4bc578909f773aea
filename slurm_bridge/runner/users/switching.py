"""Answers a container's calls that ask for other users and groups."""

from __future__ import annotations

import array
import contextlib
import errno
import threading
from collections.abc import Sequence

from slurm_bridge.runner import bpf, seccomp, workers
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
_MAX_GROUPS, _MAX_FILTERED_GROUPS, _MAX_CREDENTIALS = 65536, 32, 16384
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
                workers.run(self._move, call.thread, new, respond)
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

    def _move(self, thread: int, new: Credentials, respond: tracing.Respond) -> None:
        with contextlib.suppress(OSError), tracing.held(thread, respond) as traced:
            traced.become(new.uids.effective, new.gids.effective)
            self._note(thread, new._replace(moved=True))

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
