"""A `connect` whose outcome may be long in coming, and the program that waits in it."""

from __future__ import annotations

import errno
import os
import socket
import threading
import time
from collections.abc import Callable

from slurm_bridge.runner.network import swapping
from slurm_bridge.runner.network.lines import Address
from slurm_bridge.runner.seccomp import Stopped

# A connection that takes longer is relayed, so that it stalls no event loop and no timeout.
_PATIENCE_SECONDS = 0.05


class Attempt:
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
