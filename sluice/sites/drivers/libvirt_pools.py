"""One hypervisor's storage pool."""

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from sluice.sites.drivers import interface, libvirt_documents, libvirt_virsh
from sluice.sites.drivers.interface import DriverError
from sluice.sites.drivers.libvirt_documents import Volume
from sluice.sites.drivers.libvirt_virsh import LONG, STDIN, STDOUT, Virsh

T = TypeVar("T")

_NO_VOLUME = "Storage volume not found"
_NO_POOL = "Storage pool not found"
# libvirt refuses a refresh while it builds a volume, and knows the pool well enough then.
_BUSY = "asynchronous jobs"


class Pool:
    def __init__(self, virsh: Virsh, name: str, hypervisor: str) -> None:
        self._virsh = virsh
        self._name = name
        self._hypervisor = hypervisor
        self._option = f"--pool={name}"
        self._digests: dict[str, tuple[Volume, bytes]] = {}

    async def folder(self) -> str:
        (answer,) = await self._virsh.ask([("pool-dumpxml", self._name)])
        if _NO_POOL not in answer.error:
            document = self._virsh.checked("show its pool", answer)
            if folder := libvirt_documents.read_folder(document):
                return folder
        raise self._missing()

    async def names(self, *, fresh: bool = False) -> set[str]:
        """libvirt sees what others put in the folder only when it is told to look afresh."""
        refresh = [("pool-refresh", self._name)] if fresh else []
        *looked, listed = await self._virsh.ask([*refresh, ("vol-list", self._name)])
        if _NO_POOL in listed.error:
            raise self._missing()
        lines = self._virsh.checked("list its volumes", listed).splitlines()
        for answer in looked:
            if _BUSY in answer.error:
                raise DriverError(interface.FAILED, f"{self} is busy. Sluice will try again.")
            self._virsh.checked("refresh its pool", answer)
        return {line.split()[0] for line in lines if line.strip()}

    async def volumes(self, names: Iterable[str]) -> dict[str, Volume]:
        """Those of them that exist."""
        wanted = list(names)
        answers = await self._virsh.ask([("vol-dumpxml", self._option, name) for name in wanted])
        return {
            name: libvirt_documents.read_volume(self._virsh.checked("show a volume", answer))
            for name, answer in zip(wanted, answers, strict=True)
            if _NO_VOLUME not in answer.error
        }

    async def volume(self, name: str) -> Volume | None:
        return (await self.volumes([name])).get(name)

    async def create(
        self, name: str, capacity: int = 0, format_: str = "raw", backing: Volume | None = None
    ) -> None:
        document = libvirt_documents.volume(name, capacity, format_, backing)
        await self._virsh.run("vol-create", self._name, STDIN, stdin=document)

    async def write(self, name: str, content: bytes) -> None:
        await self.create(name, len(content))
        await self._virsh.run("vol-upload", self._option, name, STDIN, stdin=content)

    async def delete(self, *names: str) -> None:
        commands = [("vol-delete", self._option, name) for name in names]
        for answer in await self._virsh.ask(commands, 10 * libvirt_virsh.QUICK):
            if _NO_VOLUME not in answer.error and _NO_POOL not in answer.error:
                self._virsh.checked("delete a volume", answer)

    async def copy_from(self, source: "Pool", name: str) -> None:
        await self.create(name)
        upload = ("vol-upload", self._option, name, STDIN)
        await source._download(
            name, lambda pipe: self._virsh.run(*upload, stdin=pipe, timeout=LONG)
        )
        await self.names(fresh=True)

    async def digest(self, name: str) -> bytes | None:
        """Of a volume's content. libvirt has none to give, so each file is read once."""
        volume = await self.volume(name)
        if volume is None:
            return None
        if name not in self._digests or self._digests[name][0] != volume:
            found = await self._download(name, lambda pipe: asyncio.to_thread(_sha256, pipe))
            self._digests[name] = volume, found
        return self._digests[name][1]

    async def _download(self, name: str, reader: Callable[[int], Awaitable[T]]) -> T:
        """Through a pipe, since the manager may have no room for it."""
        reading, writing = os.pipe()

        async def send() -> None:
            with os.fdopen(writing):
                await self._virsh.write_to(writing, "vol-download", self._option, name, STDOUT)

        async def receive() -> T:
            with os.fdopen(reading):
                return await reader(reading)

        received, sent = await asyncio.gather(receive(), send(), return_exceptions=True)
        if isinstance(received, BaseException):
            raise received
        if sent:
            raise sent
        return received

    async def is_shared_with(self, other: "Pool", probe: str) -> bool:
        """Found out by trial, since a wrong setting would have a guest's only disk deleted."""
        await other.delete(probe)
        await self.delete(probe)
        await self.create(probe)
        try:
            return probe in await other.names(fresh=True)
        finally:
            await self.delete(probe)
            await other.delete(probe)

    def __str__(self) -> str:
        return f"The pool {self._name} on hypervisor {self._hypervisor}"

    def _missing(self) -> DriverError:
        remedy = "Define it with `virsh pool-define-as`, or change spec.driver.libvirt.pool."
        return DriverError(interface.INVALID, f"{self} is missing, or is not a folder. {remedy}")


def _sha256(pipe: int) -> bytes:
    with open(pipe, "rb", closefd=False) as stream:
        return hashlib.file_digest(stream, "sha256").digest()
