"""Makes a cloud's calls safe to repeat, and keeps them off the event loop."""

import asyncio
import concurrent.futures
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from sluice.core.resources.instances import InstanceState
from sluice.sites.drivers import interface
from sluice.sites.drivers.clouds import ec2, openstack, parts, transport
from sluice.sites.drivers.interface import DriverError

log = logging.getLogger(__name__)

T = TypeVar("T")


class CloudDriver:
    def __init__(self, cloud: ec2.Region | openstack.Project) -> None:
        """A cloud blocks. Its lists hold only what the owner made; its other calls take those."""
        self._cloud = cloud
        # One thread, as Libcloud's connections keep state. A cloud that hangs then holds only that.
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "cloud")

    async def guests(self) -> Sequence[interface.Guest]:
        return await self._call(self._guests)

    async def create(self, order: interface.Order) -> None:
        def create() -> None:
            if not self._machines(order.id):
                self._cloud.launch(order)

        await self._call(create)

    async def destroy(self, guest: str) -> None:
        def destroy() -> None:
            for machine in self._machines(guest):
                self._cloud.terminate(machine)

        await self._call(destroy)

    async def suspend(self, guest: str) -> None:
        asleep = (InstanceState.SUSPENDING, InstanceState.SUSPENDED)
        await self._call(lambda: self._act(guest, self._cloud.stop, InstanceState.RUNNING, asleep))

    async def resume(self, guest: str) -> None:
        up = (InstanceState.STARTING, InstanceState.RUNNING)
        await self._call(lambda: self._act(guest, self._cloud.start, InstanceState.SUSPENDED, up))

    async def migrate(self, guest: str, hypervisor: str, *, live: bool) -> None:
        message = f"{self._cloud.name} places its machines itself. Remove spec.instance.hypervisor."
        raise DriverError(interface.INVALID, message)

    async def images(self) -> Sequence[interface.Image]:
        return [capture.image for capture in await self._call(self._captures)]

    async def capture(self, guest: str, label: str) -> None:
        def capture() -> None:
            if all(found.image.label != label for found in self._captures()):
                self._act(guest, lambda it: self._cloud.capture(it, label), InstanceState.RUNNING)

        await self._call(capture)

    async def delete_image(self, label: str) -> bool:
        def delete() -> bool:
            found = [item for item in self._cloud.captures() if item.image.label == label]
            gone = [self._cloud.discard(item) for item in found]
            return all(gone)

        return await self._call(delete)

    async def _call(self, work: Callable[[], T]) -> T:
        def run() -> T:
            with transport.explained(self._cloud.name):
                return work()

        return await asyncio.get_running_loop().run_in_executor(self._thread, run)

    def _machines(self, guest: str | None = None) -> list[parts.Machine]:
        """The oldest first."""
        found = {it.handle: it for it in self._cloud.machines() if guest in (None, it.guest.id)}
        return sorted(found.values(), key=lambda machine: (machine.created, machine.handle))

    def _guests(self) -> list[interface.Guest]:
        first: dict[str, interface.Guest] = {}
        for machine in self._machines():
            if machine.guest.id not in first:
                first[machine.guest.id] = machine.guest
            elif machine.guest.state is not InstanceState.DESTROYING:
                # Nova has no idempotency token, so a request that arrives late makes a twin.
                log.warning("Destroying %s, a second machine for one order", machine.handle)
                self._cloud.terminate(machine)
        return list(first.values())

    def _act(
        self,
        guest: str,
        action: Callable[[parts.Machine], None],
        needed: InstanceState,
        done: Sequence[InstanceState] = (),
    ) -> None:
        found = self._machines(guest)
        if not found or found[0].guest.state in (InstanceState.DESTROYING, InstanceState.FAILED):
            message = f"The machine is gone from {self._cloud.name}, or broken. Delete its Host."
            raise DriverError(interface.INVALID, message)
        if found[0].guest.state is needed:
            action(found[0])
        elif found[0].guest.state not in done:
            raise transport.failure(transport.BUSY, self._cloud.name)

    def _captures(self) -> list[parts.Capture]:
        """One that failed is removed, or it would be waited for and never taken again."""
        found = self._cloud.captures()
        return [item for item in found if not (item.failed and self._cloud.discard(item))]
