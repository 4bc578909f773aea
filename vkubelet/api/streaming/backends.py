"""What the wire protocols need from whatever runs the command or holds the connection."""

from collections.abc import Awaitable, Callable
from typing import Protocol


class StreamError(Exception):
    """A back end failed. The message is shown to the user."""


Sink = Callable[[bytes], Awaitable[None]]


class Process(Protocol):
    """A command in a container. Every method may raise StreamError."""

    async def write(self, data: bytes) -> None:
        """Write to stdin. Awaiting this is the back-pressure."""

    async def end_input(self) -> None: ...

    async def resize(self, width: int, height: int) -> None: ...

    async def wait(self, stdout: Sink, stderr: Sink) -> int:
        """Pump the output until the command ends, and return its exit code."""


class Connection(Protocol):
    """A TCP connection to a port of a pod. Every method may raise StreamError."""

    async def write(self, data: bytes) -> None: ...

    async def end_input(self) -> None: ...

    async def read(self) -> bytes:
        """Return the next bytes, or none at the end."""
