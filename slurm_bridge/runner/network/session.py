"""A line to the directory, for questions and datagrams. It is opened when it is needed."""

from __future__ import annotations

import contextlib
import itertools
import queue
import socket
import threading
from collections.abc import Callable

from slurm_bridge.runner import workers
from slurm_bridge.runner.network import lines
from slurm_bridge.runner.network.lines import Json

_ANSWER_SECONDS = 5


class Session:
    def __init__(
        self,
        open_line: Callable[[], socket.socket],
        hear: Callable[[Json], None],
        idle_seconds: float | None,
    ) -> None:
        """`hear` gets the messages that answer no question."""
        self._open_line, self._hear, self._idle_seconds = open_line, hear, idle_seconds
        self._line: socket.socket | None = None
        self._sending = threading.Lock()
        self._numbers = itertools.count()
        self._answers: dict[int, queue.SimpleQueue[Json | None]] = {}

    def tell(self, message: Json) -> socket.socket:
        """Raises BadLine if the directory is out of reach. Returns the line that was used."""
        if not self._sending.acquire(timeout=_ANSWER_SECONDS):
            raise lines.BadLine("the directory is out of reach")
        try:
            if (line := self._line) is None:
                line = self._open_line()
                line.settimeout(self._idle_seconds)
                workers.run(self._listen, line)
                self._line = line
            line.sendall(lines.encode(message))
            return line
        except OSError as error:
            raise lines.BadLine(str(error)) from None
        finally:
            self._sending.release()

    def ask(self, question: Json) -> Json:
        number = next(self._numbers)
        answers = self._answers[number] = queue.SimpleQueue()
        try:
            line = self.tell({**question, "id": number})
            if answer := answers.get(timeout=_ANSWER_SECONDS):
                return answer
        except queue.Empty:
            with contextlib.suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)
        finally:
            del self._answers[number]
        raise lines.BadLine("the directory does not answer")

    def _listen(self, line: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                message = lines.receive(line)
                if "id" not in message:
                    self._hear(message)
                elif answers := self._answers.get(message["id"]):
                    answers.put(message)
        with contextlib.suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)
        with self._sending, line:
            self._line = None
            for answers in list(self._answers.values()):
                answers.put(None)
