"""Answers the calls that the filter has stopped."""

from __future__ import annotations

import collections
import contextlib
import errno
import io
import os
import select
import socket
import struct
import time
from collections.abc import Callable

from slurm_bridge.runner import seccomp, workers
from slurm_bridge.runner.network import datagrams, dialing, relaying, swapping
from slurm_bridge.runner.network.attempts import Attempt
from slurm_bridge.runner.network.filters import SERVING
from slurm_bridge.runner.network.guard import Guard
from slurm_bridge.runner.network.lines import Address
from slurm_bridge.runner.network.reach import DNS_PORT, Reach
from slurm_bridge.runner.network.stand_ins import StandIns
from slurm_bridge.runner.seccomp import Stopped

Relay = Callable[[socket.socket, socket.socket], None]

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
        guard: Guard,
        stand_ins: StandIns | None,
    ) -> None:
        """With `stand_ins`, the pod is on its node's network, where it needs the `guard`."""
        self._reach, self._guard, self._stand_ins = reach, guard, stand_ins
        self._dialer, self._relay = dialer, relay
        # By inode, what a socket of the cluster is to say of its two ends.
        self._ends: collections.OrderedDict[int, dict[str, bytes]] = collections.OrderedDict()
        # Those of them that are for UDP, and so may be connected anew.
        self._reconnectable: set[int] = set()

    def serve(self, listener: io.FileIO, answered: Callable[[Stopped], bool]) -> None:
        """`answered` takes the calls that are not about the network."""

        def patience() -> float | None:
            while attempts and (attempts[0].answered or attempts[0].due <= time.monotonic()):
                attempts.popleft().let_go_on()
            return max(0, attempts[0].due - time.monotonic()) * 1000 if attempts else None

        attempts = collections.deque[Attempt]()
        for call in seccomp.calls(listener, patience):
            if not answered(call) and (attempt := self._answer(call)):
                attempts.append(attempt)

    def _answer(self, call: Stopped) -> Attempt | None:
        to = None
        try:
            if call.name.startswith("epoll_create"):
                swapping.forget_epolls()
            elif call.name in SERVING:
                self._serve(call)
            elif call.name in ("getsockname", "getpeername"):
                if self._name(call):
                    return None
            elif to := self._foreign_address(call):
                with socket.socket(fileno=call.borrow(call.descriptor)) as old:
                    return self._redirect(call, old, to)
        except OSError as error:
            # In the pod's namespace every address is local, so the kernel must not try this one.
            if to or call.name == "listen":
                call.finish(error.errno or errno.EIO)
                return None
        call.proceed()
        return None

    def _serve(self, call: Stopped) -> None:
        with socket.socket(fileno=call.borrow(call.descriptor)) as own:
            if call.name == "listen" and own.family in _LAYOUTS and own.proto == socket.IPPROTO_TCP:
                self._guard.begins_to_serve(own, "TCP", own.getsockname()[1])
            elif call.name == "bind" and own.proto == socket.IPPROTO_UDP:
                at = decode(_address_in(call)[1])
                if at and at[1]:
                    self._guard.begins_to_serve(own, "UDP", at[1])

    def _name(self, call: Stopped) -> bool:
        if not (ends := self._ends.get(self._inode(call))):
            return False
        place, size_place = call.arguments[1:3]
        (room,) = _LENGTH.unpack(call.read(size_place, _LENGTH.size))
        call.write(place, ends[call.name][:room])
        call.write(size_place, _LENGTH.pack(len(ends[call.name])))
        call.finish()
        return True

    def _foreign_address(self, call: Stopped) -> Address | None:
        """One that the kernel cannot reach by itself."""
        if self._stand_ins and call.name == "connect":
            inode = self._inode(call)
            if inode in self._reconnectable:
                self._reconnectable.discard(inode)
                self._ends.pop(inode, None)
        to = decode(_address_in(call)[1])
        to = self._stand_ins.meant_by(to) if to and self._stand_ins else to
        if not to or self._reach.is_own(to[0]):
            return None
        return to if not self._stand_ins or self._reach.needs_directory(to[0]) else None

    def _redirect(self, call: Stopped, old: socket.socket, to: Address) -> Attempt | None:
        if self._stand_ins and old.proto == socket.IPPROTO_UDP:
            self._redirect_datagrams(call, old, to, self._stand_ins)
            return None
        if call.name == "connect" and old.proto == socket.IPPROTO_TCP and _is_unused(old):
            resolver = self._reach.is_node_resolver(to)
            if resolver or self._reach.needs_directory(to[0]):
                to = (self._reach.resolvers[0], DNS_PORT) if resolver else to
                attempt = Attempt(
                    call, socket.socket(fileno=old.detach()), to, not resolver, self._note
                )
                workers.run(self._dial, attempt)
                return attempt
            # The kernel then makes the connection, with all its usual ways.
            with socket.socket(old.family) as new:
                swapping.swap(call, old, new)
        call.proceed()
        return None

    def _redirect_datagrams(
        self, call: Stopped, old: socket.socket, to: Address, stand_ins: StandIns
    ) -> None:
        if to == (self._reach.cluster["dns"], DNS_PORT):
            place, given = _address_in(call)
            family = socket.AddressFamily(_family_of(given))
            instead = encode(stand_ins.stand_in(old, to, lasting=True), family)
            call.write(place, instead[: len(given)])
            call.proceed()
            return
        host, port = stand_ins.stand_in(old, to, lasting=False)
        local = (dialing.spelled(host, old.family), port)
        if call.name == "sendto":
            data = call.read(call.arguments[1], min(call.arguments[2], datagrams.MAX_BYTES))
            call.finish(value=old.sendto(data, socket.MSG_DONTWAIT, local))
        else:
            old.connect(local)
            self._note(old, to)
            self._reconnectable.add(os.fstat(old.fileno()).st_ino)
            call.finish()

    def _inode(self, call: Stopped) -> int:
        return os.stat(f"/proc/{call.thread}/fd/{call.descriptor}").st_ino if self._ends else 0

    def _dial(self, attempt: Attempt) -> None:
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
            self._reconnectable.discard(self._ends.popitem(last=False)[0])


def decode(data: bytes) -> Address | None:
    """From a `struct sockaddr`. An IPv4 address in IPv6's form comes out plain."""
    family = _family_of(data)
    if family not in _LAYOUTS or len(data) < 16 + 8 * (family == socket.AF_INET6):
        return None
    _, port, host = _LAYOUTS[family].unpack_from(data + bytes(4))
    text = socket.inet_ntop(family, host)
    return text.removeprefix("::ffff:") if "." in text else text, int.from_bytes(port, "big")


def encode(address: Address, family: socket.AddressFamily) -> bytes:
    host = socket.inet_pton(family, dialing.spelled(address[0], family))
    return _LAYOUTS[family].pack(struct.pack("H", family), address[1].to_bytes(2, "big"), host)


def _address_in(call: Stopped) -> tuple[int, bytes]:
    """Its place in the caller's memory, and its bytes."""
    place, size = call.arguments[4:6] if call.name == "sendto" else call.arguments[1:3]
    return place, call.read(place, min(size & 0xFFFFFFFF, 28))


def _family_of(address: bytes) -> int:
    return int(struct.unpack_from("H", address)[0]) if len(address) >= 16 else 0


def _is_unused(connection: socket.socket) -> bool:
    """Some programs call `connect` again to hear why it has failed."""
    poller = select.poll()
    poller.register(connection, select.POLLERR)
    failed = any(event & select.POLLERR for _, event in poller.poll(0))
    return relaying.is_closed(connection) and not failed
