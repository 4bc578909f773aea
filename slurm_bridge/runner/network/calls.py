"""Answers the calls that the filter has stopped."""

from __future__ import annotations

import collections
import contextlib
import errno
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable

from slurm_bridge.runner import linux
from slurm_bridge.runner.network import dialing, swapping, workers
from slurm_bridge.runner.network.lines import Address
from slurm_bridge.runner.network.reach import DNS_PORT, Reach
from slurm_bridge.runner.network.seccomp import Stopped
from slurm_bridge.runner.network.stand_ins import StandIns

Relay = Callable[[socket.socket, socket.socket], None]

# A connection that takes longer is relayed, so that it stalls no event loop and no timeout.
_PATIENCE_SECONDS = 0.05
_REMEMBERED_SOCKETS = 16384
_LENGTH = struct.Struct("I")
_LAYOUTS: dict[int, struct.Struct] = {
    socket.AF_INET: struct.Struct("2s2s4s8x"),
    socket.AF_INET6: struct.Struct("2s2s4x16s4x"),
}


class Calls:
    def __init__(
        self,
        reach: Reach,
        dialer: dialing.Dialer,
        relay: Relay,
        stand_ins: StandIns | None,
    ) -> None:
        """With `stand_ins`, the pod is on its node's network."""
        self._reach, self._stand_ins = reach, stand_ins
        self._dialer, self._relay = dialer, relay
        # By inode, what a socket of the cluster is to say of its two ends.
        self._ends: collections.OrderedDict[int, dict[str, bytes]] = collections.OrderedDict()

    def serve(self, listener: int) -> None:
        """Until the last process under the filter has ended."""
        poller, attempts = select.poll(), collections.deque[_Attempt]()
        poller.register(listener, select.POLLIN)
        while True:
            while attempts and (attempts[0].answered or attempts[0].due <= time.monotonic()):
                attempts.popleft().let_go_on()
            wait = max(0, attempts[0].due - time.monotonic()) * 1000 if attempts else None
            for _, event in poller.poll(wait):
                if not event & select.POLLIN:
                    os.close(listener)
                    return
                with contextlib.suppress(FileNotFoundError):  # The caller has given up.
                    attempts += self._answer(Stopped(listener))

    def _answer(self, call: Stopped) -> list[_Attempt]:
        try:
            if call.name in ("getsockname", "getpeername"):
                self._name(call)
            elif attempt := self._address_to(call):
                workers.run(self._dial, attempt)
                return [attempt]
        except (OSError, RuntimeError):  # The kernel has the right error for a bad argument.
            call.proceed()
        return []

    def _name(self, call: Stopped) -> None:
        inode = os.stat(f"/proc/{call.thread}/fd/{call.descriptor}").st_ino if self._ends else 0
        if ends := self._ends.get(inode):
            place, size_place = call.arguments[1:3]
            (room,) = _LENGTH.unpack(call.read(size_place, _LENGTH.size))
            call.write(place, ends[call.name][:room])
            call.write(size_place, _LENGTH.pack(len(ends[call.name])))
            call.finish()
        else:
            call.proceed()

    def _address_to(self, call: Stopped) -> _Attempt | None:
        place, size = call.arguments[1:3] if call.name == "connect" else call.arguments[4:6]
        named = decode(call.read(place, min(size & 0xFFFFFFFF, 28)))
        to = named and self._stand_ins.meant_by(named) if self._stand_ins else named
        if not to or self._reach.is_own(to[0]):
            call.proceed()
            return None
        ask = self._reach.needs_directory(to[0])
        if self._reach.is_node_resolver(to):
            to, ask = (self._reach.resolvers[0], DNS_PORT), False
        if self._stand_ins and not ask:
            call.proceed()
            return None
        with contextlib.ExitStack() as unless_kept:
            old = unless_kept.enter_context(socket.socket(fileno=call.borrow(call.descriptor)))
            if self._stand_ins and old.proto == socket.IPPROTO_UDP:
                call.write(place, encode(self._stand_ins.stand_in(old, to), old.family))
            elif call.name == "connect" and old.proto == socket.IPPROTO_TCP and _is_unused(old):
                if ask or to != named:
                    unless_kept.pop_all()
                    return _Attempt(call, old, to, ask, self._note)
                # The kernel then makes the connection, with all its usual ways.
                with socket.socket(old.family) as new:
                    swapping.swap(call, old, new)
        call.proceed()
        return None

    def _dial(self, attempt: _Attempt) -> None:
        try:
            if attempt.ask:
                line = self._dialer.connect({"to": attempt.to}, attempt.family)
            else:
                line = dialing.dial(attempt.to, attempt.family, dialing.PATIENCE_SECONDS)
        except OSError as error:
            attempt.fail(error.errno or errno.ETIMEDOUT)
            return
        with contextlib.suppress(OSError), line:
            if inner := attempt.succeed(line):
                self._relay(inner, line)

    def _note(self, new: socket.socket, to: Address) -> None:
        own = (self._reach.address, new.getsockname()[1])
        ends = {"getsockname": encode(own, new.family), "getpeername": encode(to, new.family)}
        self._ends[os.fstat(new.fileno()).st_ino] = ends
        if len(self._ends) > _REMEMBERED_SOCKETS:
            self._ends.popitem(last=False)


class _Attempt:
    """A `connect` that the kernel cannot make by itself."""

    def __init__(
        self,
        call: Stopped,
        old: socket.socket,
        to: Address,
        ask: bool,
        note: Callable[[socket.socket, Address], None],
    ) -> None:
        self._call, self._old, self._note = call, old, note
        self.to, self.ask, self.family = to, ask, old.family
        self.due, self.answered = time.monotonic() + _PATIENCE_SECONDS, False
        self._pending: swapping.Pending | None = None
        self._deciding = threading.RLock()

    def let_go_on(self) -> None:
        """With a socket that is still connecting."""
        with self._deciding:
            if not self.answered:
                self._answer(self._hand_over_pending)

    def succeed(self, line: socket.socket) -> socket.socket | None:
        """Return the socket to join to the line, unless the program has got the line itself."""
        with self._deciding:
            if not self.answered and line.family == self.family:
                self._answer(lambda: self._hand_over(line))
            self.let_go_on()
        return self._pending.succeed() if self._pending else None

    def fail(self, number: int) -> None:
        with self._deciding:
            if not self.answered:
                self._answer(lambda: number)
            elif self._pending:
                self._pending.fail()

    def _answer(self, act: Callable[[], int | None]) -> None:
        self.answered = True
        with self._old:
            try:
                number = act()
            except OSError as error:
                number = error.errno or errno.EIO
        self._call.proceed() if number is None else self._call.finish(number)

    def _hand_over_pending(self) -> int | None:
        pending = swapping.Pending(self.family)
        with pending.theirs as new:
            self._hand_over(new)
        self._pending = pending
        # The kernel lets a blocking `connect` wait for the one that is under way.
        return None if os.get_blocking(self._old.fileno()) else errno.EINPROGRESS

    def _hand_over(self, new: socket.socket) -> int:
        self._note(new, self.to)
        swapping.swap(self._call, self._old, new)
        return 0


def decode(data: bytes) -> Address | None:
    """From a `struct sockaddr`. An IPv4 address in IPv6's form comes out plain."""
    family = struct.unpack_from("H", data)[0] if len(data) >= 16 else 0
    if family not in _LAYOUTS or len(data) < 16 + 8 * (family == socket.AF_INET6):
        return None
    _, port, host = _LAYOUTS[family].unpack_from(data + bytes(4))
    text = socket.inet_ntop(family, host)
    return text.removeprefix("::ffff:") if "." in text else text, int.from_bytes(port, "big")


def encode(address: Address, family: socket.AddressFamily) -> bytes:
    host = socket.inet_pton(family, dialing.spelled(address[0], family))
    return _LAYOUTS[family].pack(struct.pack("H", family), address[1].to_bytes(2, "big"), host)


def _is_unused(connection: socket.socket) -> bool:
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == linux.TCP_CLOSED
