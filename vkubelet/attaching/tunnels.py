"""Starts the bridge on a login node, and joins it to a local socket for gRPC."""

import asyncio
import contextlib
import dataclasses
import hashlib
import logging
import selectors
import socket
import tempfile
from collections.abc import AsyncIterator, Callable

from sluice.core.remote import logins
from sluice.core.remote.programs import Program
from sluice.core.resources.bridges import Backend
from sluice.core.resources.kinds import Json
from slurm_bridge import bundle
from slurm_bridge.login import launcher
from slurm_bridge.protocol.client import BridgeError, Client, Refused
from slurm_bridge.runner import threads
from vkubelet.attaching import programs

_START_SECONDS = 60
_CHUNK_BYTES = 1 << 18
# Sites ban an address that keeps failing to log in.
_LONGEST_DELAY, _REFUSED_DELAY = 15, 300
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SshRoute:
    hops: tuple[logins.Hop, ...]
    python: str
    requests_per_minute: int | None
    # Of the bridge's folder in the account's home.
    name: str
    backend: Backend | None = None
    squeue_seconds: int | None = None
    cluster: str | None = None

    @property
    def host(self) -> str:
        return self.hops[-1].address

    def delay(self, failures: int, error: Exception) -> float:
        return _REFUSED_DELAY if isinstance(error, Refused) else min(2**failures, _LONGEST_DELAY)

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Client]:
        loop, data = asyncio.get_running_loop(), await asyncio.to_thread(bundle.build)
        outcomes: asyncio.Queue[str | BridgeError] = asyncio.Queue()
        with (
            tempfile.TemporaryDirectory() as folder,
            socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener,
        ):
            # The thread has its own copy, and ends when the other end of `alive` closes.
            alive, lifeline = socket.socketpair()
            with lifeline:
                tell = lambda news: loop.call_soon_threadsafe(outcomes.put_nowait, news)  # noqa: E731
                threads.start(self._carry, data, listener.dup(), alive, tell)
                if isinstance(host := await outcomes.get(), BridgeError):
                    raise host
                client = Client(host, None, f"{folder}/socket")
                try:
                    yield client
                finally:
                    await client.close()

    def _carry(
        self,
        data: bytes,
        listener: socket.socket,
        alive: socket.socket,
        tell: Callable[[str | BridgeError], object],
    ) -> None:
        order: Json = {"name": self.name, "python": self.python, "size": len(data)}
        order |= {
            "sha256": hashlib.sha256(data).hexdigest(),
            "requestsPerMinute": self.requests_per_minute,
            "squeueSeconds": self.squeue_seconds,
            "cluster": self.cluster,
            "backend": self.backend.model_dump(exclude_none=True) if self.backend else {},
        }
        failure = BridgeError(f"The session on {self.host} has ended")
        try:
            with (
                listener,
                alive,
                logins.log_in(self.hops) as login,
                programs.start(login, self.python, launcher, order, _START_SECONDS) as program,
            ):
                if (answer := program.answer()).get("status") == "wanted":
                    program.send(data)
                    answer = program.answer()
                program.let_run()
                tell(str(answer.get("host")))
                if _is_first_to_stir(listener, alive):
                    with listener.accept()[0] as local:
                        listener.close()
                        self._join(local, program, alive)
        except logins.SshError as error:
            denied = error.reason in ("AuthenticationFailed", "HostKeyChanged", "InvalidKey")
            failure = (Refused if denied else BridgeError)(str(error).rstrip("."))
        finally:
            with contextlib.suppress(RuntimeError):  # The process is ending.
                tell(failure)

    def _join(self, local: socket.socket, program: Program, alive: socket.socket) -> None:
        def pump(read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
            with contextlib.suppress(*logins.LINK_ERRORS):
                while data := read(_CHUNK_BYTES):
                    write(data)
            with contextlib.suppress(OSError):
                local.shutdown(socket.SHUT_RDWR)

        def note(data: bytes) -> None:
            log.warning(
                "The bridge on %s says: %r", self.host, data.decode(errors="replace")[:2000]
            )

        threads.start(pump, local.recv, program.send)
        threads.start(pump, program.receive, local.sendall)
        threads.start(pump, program.channel.recv_stderr, note)
        alive.recv(1)


def _is_first_to_stir(listener: socket.socket, other: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:
        for each in (listener, other):
            selector.register(each, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select()] == [listener]
