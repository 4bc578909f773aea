"""QEMU guests through libvirt.

A guest's tagged definition is made before its volumes, and removed after them. So wherever the
manager dies, what it leaves is listed.
"""

import asyncio
import contextlib
import ipaddress
from collections.abc import AsyncIterator, Awaitable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from sluice.core.resources.hypervisors import Libvirt
from sluice.sites.drivers import interface, libvirt_documents, libvirt_seed
from sluice.sites.drivers.interface import Driver, DriverError, Guest, Image, Order
from sluice.sites.drivers.libvirt_documents import Names, Volume
from sluice.sites.drivers.libvirt_domains import Domain, Node

T = TypeVar("T")


def connect(
    settings: Libvirt, owner: str, credentials: Mapping[str, bytes], dark: Collection[str] = ()
) -> Driver:
    """`dark` names the hypervisors that are switched off, which are not asked."""
    try:
        ipaddress.IPv4Network(settings.subnet or 0, strict=False)
    except ValueError as error:
        remedy = "Write spec.driver.libvirt.subnet as 10.1.0.0/16."
        raise DriverError(interface.INVALID, f"{error}. {remedy}") from error
    names = Names(owner)
    lit = (item for item in settings.hypervisors if item.name not in dark)
    return Hypervisors(settings, names, [Node(item, settings, names, credentials) for item in lit])


class Hypervisors:
    def __init__(self, settings: Libvirt, names: Names, nodes: Sequence[Node]) -> None:
        self._settings = settings
        self._names = names
        self._nodes = nodes
        # From the count of a hypervisor's room until it is taken.
        self._placing = asyncio.Lock()
        self._imaging = asyncio.Lock()
        # What is on its way to a hypervisor, and not yet listed there.
        self._expected: dict[str, tuple[Node, int, int]] = {}

    async def guests(self) -> Sequence[Guest]:
        domains = _foremost(await self._survey())
        addresses: dict[str, str] = {}
        for part in await _each(
            node.addresses([item for item in domains if item.node is node]) for node in self._nodes
        ):
            addresses |= part
        return [
            Guest(
                item.definition.guest,
                item.state,
                addresses.get(item.definition.guest),
                item.node.name,
                unfinished=not item.definition.finished,
            )
            for item in domains
        ]

    async def create(self, order: Order) -> None:
        if order.flavor.gpus:
            raise DriverError(
                interface.INVALID,
                f"The flavor {order.flavor.name} has GPUs, which libvirt guests cannot be given. "
                "Add such machines as Hosts.",
            )
        async with self._placing:
            domains = await self._survey()
            begun = next((d for d in _foremost(domains) if d.definition.guest == order.id), None)
            if begun and begun.definition.finished:
                return
            node = begun.node if begun else await self._place(order, domains)
            if not begun:
                folder, kvm = await node.pool.folder(), await node.has_kvm()
                await node.define(
                    libvirt_documents.domain(self._names, order, self._settings, folder, kvm=kvm)
                )
        try:
            if not (begun and begun.active):
                await self._build(node, order)
            await node.mark_finished(order.id)
        except DriverError:
            # If this fails too, the guest stays listed, for the caller to destroy.
            with contextlib.suppress(DriverError):
                await self.destroy(order.id)
            raise

    async def destroy(self, guest: str) -> None:
        if not (copies := await self._survey(guest)):
            return
        await _each(item.node.stop(guest) for item in copies)
        # On all, as a migration that was cut short leaves volumes on its other side.
        for node in self._nodes:
            await node.pool.delete(*self._volumes(guest), self._names.probe(guest))
        await _each(item.node.undefine(guest) for item in copies)

    async def suspend(self, guest: str) -> None:
        domain = await self._find(guest)
        if domain.active:
            await domain.node.await_job(domain.name)
            await domain.node.save(domain.name)

    async def resume(self, guest: str) -> None:
        domain = await self._find(guest)
        if not domain.running:
            async with self._room(domain, domain.node):
                await domain.node.wake(domain)

    async def migrate(self, guest: str, hypervisor: str, *, live: bool) -> None:
        target, domain = self._node(hypervisor), await self._find(guest)
        source = domain.node
        if source is target:
            return
        async with self._room(domain, target):
            if await source.pool.folder() != await target.pool.folder():
                raise DriverError(
                    interface.INVALID,
                    f"{target.pool} has another path than on {source.name}. Give both the same.",
                )
            shared = await source.pool.is_shared_with(target.pool, self._names.probe(guest))
            try:
                if not shared:
                    await self._prepare(domain, target)
                await self._send(domain, target, live=live, with_disks=not shared)
            except DriverError:
                with contextlib.suppress(DriverError):
                    await self._tidy(guest, (source, target), shared=shared)
                    if not domain.active:
                        await self.suspend(guest)
                raise
        await self._tidy(guest, (source, target), shared=shared)

    async def images(self) -> Sequence[Image]:
        volumes = set[str]().union(*await _each(node.pool.names() for node in self._nodes))
        labels = {name: label for name in sorted(volumes) if (label := self._names.label(name))}
        return [Image(v, name, self._names.seal(name) in volumes) for name, v in labels.items()]

    async def capture(self, guest: str, label: str) -> None:
        name = self._names.image(label)
        async with self._imaging:
            if await self._holders(name):
                return
            domain = await self._find(guest)
            node, disk = domain.node, await self._disk(domain)
            await node.await_job(domain.name)
            await node.pool.delete(name)
            try:
                await node.pool.create(name, disk.capacity, "qcow2")
                await node.back_up(domain.name, f"{await node.pool.folder()}/{name}")
                await node.pool.create(self._names.seal(name))
            except DriverError:
                with contextlib.suppress(DriverError):
                    await node.pool.delete(self._names.seal(name), name)
                raise

    async def delete_image(self, label: str) -> bool:
        name = self._names.image(label)
        async with self._imaging:
            # By the disks, since a shared pool also holds those of a hypervisor that is off.
            for node in self._nodes:
                listed = await node.pool.names(fresh=True)
                own = await node.pool.volumes(v for v in listed if v.startswith(self._names.prefix))
                if any(volume.backing == name for volume in own.values()):
                    return False
            for node in self._nodes:
                await node.pool.delete(self._names.seal(name), name)
        return True

    async def _survey(self, guest: str | None = None) -> list[Domain]:
        parts = await _each(node.domains(guest) for node in self._nodes)
        return [domain for part in parts for domain in part]

    async def _find(self, guest: str) -> Domain:
        copies = await self._survey(guest)
        if len(copies) > 1:
            # An earlier manager's migration may still be under way.
            await _each(item.node.await_job(item.name) for item in copies if item.active)
            copies = await self._survey(guest)
        if not copies:
            raise DriverError(
                interface.INVALID,
                f"No hypervisor that is on has the guest {guest}. Switch its hypervisor on.",
            )
        (domain,) = _foremost(copies)
        # A migration that was cut short at its very end leaves the old side, which must never run.
        for old in copies:
            if domain.running and old.left_behind:
                await old.node.stop(guest)
                await old.node.undefine(guest)
        return domain

    def _node(self, name: str) -> Node:
        if node := next((item for item in self._nodes if item.name == name), None):
            return node
        if any(item.name == name for item in self._settings.hypervisors):
            raise DriverError(interface.NO_CAPACITY, f"Hypervisor {name} is off. Switch it on.")
        raise DriverError(
            interface.INVALID,
            f"The Site has no hypervisor {name}. Name one from spec.driver.libvirt.hypervisors.",
        )

    def _volumes(self, guest: str) -> tuple[str, str]:
        return self._names.disk(guest), self._names.seed(guest)

    def _free(self, node: Node, domains: Iterable[Domain], guest: str) -> tuple[int, int]:
        """Memory and processors, were that guest not there. One that sleeps takes none."""
        taken = {key: (m, c) for key, (where, m, c) in self._expected.items() if where is node}
        for item in domains:
            if item.node is node and (item.active or not item.definition.finished):
                taken[item.definition.guest] = item.definition.memory_mib, item.definition.cpus
        taken.pop(guest, None)
        memory, cpus = (sum(pair[index] for pair in taken.values()) for index in (0, 1))
        return node.spec.memory_mib - memory, node.spec.cpus - cpus

    def _fitting(
        self, nodes: Iterable[Node], domains: Sequence[Domain], guest: str, memory: int, cpus: int
    ) -> list[Node]:
        """The fullest first, which leaves others empty, to be switched off."""
        free = {node: self._free(node, domains, guest) for node in nodes}
        if fitting := [node for node, (m, c) in free.items() if m >= memory and c >= cpus]:
            return sorted(fitting, key=free.__getitem__)
        asked = ", ".join(node.name for node in free) or "any hypervisor that is on"
        raise DriverError(
            interface.NO_CAPACITY,
            f"There is no room for {cpus} CPUs and {memory} MiB on {asked}. "
            "Suspend or move a guest, or add a hypervisor.",
        )

    @contextlib.asynccontextmanager
    async def _room(self, domain: Domain, node: Node) -> AsyncIterator[None]:
        guest, size = domain.definition.guest, domain.definition
        async with self._placing:
            self._fitting([node], await node.domains(), guest, size.memory_mib, size.cpus)
            self._expected[guest] = node, size.memory_mib, size.cpus
        try:
            yield
        finally:
            self._expected.pop(guest, None)

    async def _place(self, order: Order, domains: Sequence[Domain]) -> Node:
        nodes = [self._node(order.hypervisor)] if order.hypervisor else self._nodes
        if nodes and not self._settings.allow_emulation:
            nodes = await _with_kvm(nodes)
        size = order.flavor.memory_mib, order.flavor.cpus
        fitting = self._fitting(nodes, domains, order.id, *size)
        for node in fitting:
            if self._names.label(order.image) or order.image in await node.pool.names():
                return node
            if order.image in await node.pool.names(fresh=True):
                return node
        raise _no_image(fitting[0], order.image)

    async def _build(self, node: Node, order: Order) -> None:
        disk, seed = self._volumes(order.id)
        await node.pool.delete(disk, seed)
        # Held until the disk depends on the image, which nobody may delete before.
        async with self._imaging if self._names.label(order.image) else contextlib.nullcontext():
            base = await self._image_on(node, order.image)
            capacity = (order.flavor.disk_gib or 0) << 30 or base.capacity
            if capacity < base.capacity:
                raise DriverError(
                    interface.INVALID,
                    f"The image {order.image} is larger than the disk of the flavor "
                    f"{order.flavor.name}. Raise its diskGiB to {-(-base.capacity >> 30)}.",
                )
            await node.pool.create(disk, capacity, "qcow2", base)
        await node.pool.write(seed, libvirt_seed.build(order, self._names.mac(order.id)))
        await node.virsh.run("start", self._names.domain(order.id))

    async def _holders(self, image: str) -> list[Node]:
        seals = await _each(node.pool.volume(self._names.seal(image)) for node in self._nodes)
        return [node for node, seal in zip(self._nodes, seals, strict=True) if seal]

    async def _image_on(self, node: Node, image: str, source: Node | None = None) -> Volume:
        """A captured image is brought from another hypervisor. The admin's own is not."""
        seal = self._names.seal(image)
        if self._names.label(image) and not await node.pool.volume(seal):
            holders = [source] if source else await self._holders(image)
            if not holders:
                raise _no_image(node, image)
            # In a shared pool, it is there already.
            if seal not in await node.pool.names(fresh=True):
                await node.pool.delete(image)
                await node.pool.copy_from(holders[0].pool, image)
                await node.pool.create(seal)
        if volume := await node.pool.volume(image):
            return volume
        raise _no_image(node, image)

    async def _disk(self, domain: Domain) -> Volume:
        if disk := await domain.node.pool.volume(self._names.disk(domain.definition.guest)):
            return disk
        remedy = "Set spec.driver.libvirt.pool back to where it was made."
        raise DriverError(interface.INVALID, f"{domain.node.pool} lacks a guest's disk. {remedy}")

    async def _prepare(self, domain: Domain, target: Node) -> None:
        """Empty volumes for QEMU to fill. Only what differs from the image is sent."""
        guest, source = domain.definition.guest, domain.node
        if any(item.active for item in await target.domains(guest)):
            raise DriverError(
                interface.FAILED, f"A guest is already moving to {target.name}. Wait for it."
            )
        await source.pool.names(fresh=True)
        disk, base = await self._disk(domain), None
        seed = await source.pool.volume(self._names.seed(guest))
        await target.pool.delete(*self._volumes(guest))
        async with self._imaging:
            if disk.backing:
                base = await self._image_on(target, disk.backing, source)
                # Over another image, the same disk is a corrupt file system.
                here, there = await _each(n.pool.digest(disk.backing) for n in (source, target))
                if here != there:
                    raise DriverError(
                        interface.INVALID,
                        f"The image {disk.backing} on {target.name} is not the one on "
                        f"{source.name}. Copy the same file to each hypervisor.",
                    )
            await target.pool.create(self._names.disk(guest), disk.capacity, "qcow2", base)
        await target.pool.create(self._names.seed(guest), seed.file_size if seed else 0)

    async def _send(self, domain: Domain, target: Node, *, live: bool, with_disks: bool) -> None:
        source = domain.node
        # libvirt cannot send saved memory, so a guest that sleeps is woken for the way.
        if not domain.running:
            await source.wake(domain)
        await source.await_job(domain.name)
        await source.send(domain.name, target, live=live and domain.active, with_disks=with_disks)
        if not domain.active:
            await target.save(domain.name)
        elif not live:
            await target.set_clock(domain.name)

    async def _tidy(self, guest: str, sides: Sequence[Node], *, shared: bool) -> None:
        """Remove the volumes from the side of a migration that does not have the guest."""
        found = await _each(node.domains(guest) for node in sides)
        for node, domains in zip(sides, found, strict=True):
            if any(found) and not domains and not shared:
                await node.pool.delete(*self._volumes(guest))


async def _each(calls: Iterable[Awaitable[T]]) -> list[T]:
    """All to their end, and then the first error, so that it is the same each time."""
    results = []
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


async def _with_kvm(nodes: Sequence[Node]) -> list[Node]:
    answers = await _each(node.has_kvm() for node in nodes)
    if not any(answers):
        raise DriverError(
            interface.INVALID,
            f"There is no KVM on {', '.join(node.name for node in nodes)}. Enable virtualization "
            "in the firmware and load the kvm module, or set spec.driver.libvirt.allowEmulation.",
        )
    return [node for node, has_kvm in zip(nodes, answers, strict=True) if has_kvm]


def _foremost(domains: Iterable[Domain]) -> list[Domain]:
    """One for each guest. During a migration, both sides have it."""
    ranked = sorted(domains, key=lambda item: (item.running, item.active, not item.left_behind))
    return list({item.definition.guest: item for item in ranked}.values())


def _no_image(node: Node, image: str) -> DriverError:
    remedy = "Copy it into that folder, or name another."
    return DriverError(interface.INVALID, f"{node.pool} has no image {image}. {remedy}")
