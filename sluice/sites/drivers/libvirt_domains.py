"""One hypervisor, and a Site's domains on it."""

import asyncio
import contextlib
import dataclasses
import ipaddress
import re
import time
import urllib.parse
from collections.abc import Mapping, Sequence

from sluice.core.resources.hypervisors import Hypervisor, Libvirt
from sluice.core.resources.instances import InstanceState
from sluice.sites.drivers import interface, libvirt_documents
from sluice.sites.drivers.interface import DriverError
from sluice.sites.drivers.libvirt_documents import Definition, Names
from sluice.sites.drivers.libvirt_pools import Pool
from sluice.sites.drivers.libvirt_virsh import LONG, STDIN, Answer, Command, Virsh

_GONE = "failed to get domain"
_STOPPED = "domain is not running"
_ARRIVING = "only on the source host"
# How long an address is believed, and how long an agent that did not answer is left alone.
_ADDRESS_SECONDS, _SILENT_SECONDS = 60, 20
# A guest that was sent, or is arriving, is paused with one of these.
_PASSING = ("paused (migrating)", "paused (post-copy)")


@dataclasses.dataclass(frozen=True)
class Domain:
    node: "Node"
    definition: Definition
    condition: str
    """As `virsh domstate --reason` prints it."""

    @property
    def name(self) -> str:
        return self.node.names.domain(self.definition.guest)

    @property
    def active(self) -> bool:
        return not self.condition.startswith("shut off")

    @property
    def running(self) -> bool:
        return self.condition.startswith(("running", "idle"))

    @property
    def left_behind(self) -> bool:
        return self.condition in ("paused (migrating)", "shut off (migrated)")

    @property
    def state(self) -> InstanceState:
        if not self.definition.finished or self.condition == "paused (starting up)":
            return InstanceState.STARTING
        if self.running or self.condition in _PASSING:
            return InstanceState.RUNNING
        if self.condition.startswith(("paused (saving)", "in shutdown")):
            return InstanceState.SUSPENDING
        # Also after a crash or a power cut: its disk is whole, and a resume starts it.
        return InstanceState.SUSPENDED


class Node:
    def __init__(
        self, spec: Hypervisor, settings: Libvirt, names: Names, credentials: Mapping[str, bytes]
    ) -> None:
        self.spec = spec
        self.name = spec.name
        self.names = names
        self.virsh = Virsh(spec, credentials)
        self.pool = Pool(self.virsh, settings.pool, spec.name)
        self._settings = settings
        self._known: dict[Definition, tuple[float, str | None]] = {}

    async def domains(self, guest: str | None = None) -> list[Domain]:
        if guest:
            found = [self.names.domain(guest)]
        else:
            listed = await self.virsh.run("list", "--all", "--name")
            found = [name for name in listed.splitlines() if name.startswith(self.names.prefix)]
        verbs = (("dumpxml",), ("domstate", "--reason"))
        answers = await self.virsh.ask([(*verb, name) for name in found for verb in verbs])
        domains = []
        for document, state in zip(answers[::2], answers[1::2], strict=True):
            if not _is_gone(document.error + state.error):
                text = self.virsh.checked("show a guest", document)
                if definition := libvirt_documents.read_domain(text, self.names):
                    domains.append(Domain(self, definition, self.virsh.checked("answer", state)))
        return domains

    async def addresses(self, domains: Sequence[Domain]) -> dict[str, str]:
        """From libvirt's own DHCP, or else the guest's agent, or else the ARP table."""
        running, now = [item.definition for item in domains if item.running], time.monotonic()
        self._known = {k: v for k, v in self._known.items() if k in running and now < v[0]}
        for source in ("agent", "arp") if self._settings.bridge else ("lease", "agent", "arp"):
            unknown = [item for item in running if item not in self._known]
            asked = [item for item in unknown if item.has_agent or source != "agent"]
            commands: list[Command] = []
            for name in (self.names.domain(item.guest) for item in asked):
                commands += [_impatience(name), ("domifaddr", name, "--full", f"--source={source}")]
            answers = [Answer("", "no answer")] * len(asked)
            # Agents that hang must not hide the guests.
            with contextlib.suppress(DriverError):
                answers = (await self.virsh.ask(commands))[1::2]
            for item, answer in zip(asked, answers, strict=True):
                if address := pick(answer.text, self.names.mac(item.guest), self._settings.subnet):
                    self._known[item] = now + _ADDRESS_SECONDS, address
                elif answer.error and source == "agent":
                    self._known[item] = now + _SILENT_SECONDS, None
        return {item.guest: address for item, (_, address) in self._known.items() if address}

    async def has_kvm(self) -> bool:
        return libvirt_documents.offers_kvm(await self.virsh.run("capabilities"))

    async def define(self, document: bytes) -> None:
        await self.virsh.run("define", STDIN, stdin=document)

    async def mark_finished(self, guest: str) -> None:
        tag = libvirt_documents.text(libvirt_documents.tag(self.names, guest, finished=True))
        where = (self.names.domain(guest), libvirt_documents.NAMESPACE, "--key=sluice")
        await self.virsh.run("metadata", *where, "--live", "--config", f"--set={tag.decode()}")

    async def stop(self, guest: str) -> None:
        (answer,) = await self.virsh.ask([("destroy", self.names.domain(guest))])
        if _STOPPED not in answer.error and not _is_gone(answer.error):
            self.virsh.checked("stop a guest", answer)

    async def undefine(self, guest: str) -> None:
        flags = ("--managed-save", "--snapshots-metadata", "--checkpoints-metadata")
        (answer,) = await self.virsh.ask([("undefine", self.names.domain(guest), *flags)])
        if not _is_gone(answer.error):
            self.virsh.checked("undefine a guest", answer)

    async def wake(self, domain: Domain) -> None:
        if domain.active:
            await self.virsh.run("resume", domain.name)
        else:
            await self.virsh.run("start", domain.name, timeout=LONG)
        await self.set_clock(domain.name)

    async def set_clock(self, name: str) -> None:
        """It stood still, and munge refuses a node that is minutes behind. This needs the agent."""
        with contextlib.suppress(DriverError):
            await self.virsh.ask([_impatience(name), ("domtime", name, "--now")])

    async def save(self, name: str) -> None:
        await self.virsh.run("managedsave", name, "--running", timeout=LONG)

    async def send(self, name: str, target: "Node", *, live: bool, with_disks: bool) -> None:
        """The manager holds both connections, so hypervisors need no login to each other."""
        host = target.spec.migration_address or urllib.parse.urlsplit(target.spec.uri).hostname
        flags = ["--persistent", "--undefinesource", "--abort-on-error"]
        flags.append(f"--migrateuri=tcp://{f'[{host}]' if ':' in str(host) else host}")
        # A guest that writes faster than the network carries is slowed until it has moved.
        flags += ["--live", "--auto-converge"] if live else []
        flags += ["--copy-storage-inc"] if with_disks else []
        flags += ["--tls"] if self._settings.encrypt_migration else []
        with target.virsh.connection() as uri:
            await self.virsh.run("migrate", name, uri, *flags, timeout=LONG)

    async def back_up(self, name: str, path: str) -> None:
        """Copy the disk as it is now. QEMU ends the job by itself, also if the manager dies."""
        document = libvirt_documents.backup(path)
        await self.virsh.run("backup-begin", name, STDIN, "--reuse-external", stdin=document)
        await self.await_job(name)
        outcome = await self.virsh.run("domjobinfo", name, "--completed", "--anystats")
        if _job(outcome) != "Completed":
            raise DriverError(
                interface.FAILED,
                f"Hypervisor {self.name} could not copy a guest's disk. Check its pool for room.",
            )

    async def await_job(self, name: str) -> None:
        # virsh can wait for an event, but would miss one that came before it had connected.
        deadline = time.monotonic() + LONG
        while await self._is_busy(name):
            if time.monotonic() > deadline:
                message = f"A job of {name} on {self.name} does not end. Try `virsh domjobabort`."
                raise DriverError(interface.FAILED, message)
            await asyncio.sleep(0.5)

    async def _is_busy(self, name: str) -> bool:
        (answer,) = await self.virsh.ask([("domjobinfo", name)])
        if _STOPPED in answer.error or _is_gone(answer.error):
            return False
        return _ARRIVING in answer.error or _job(self.virsh.checked("answer", answer)) != "None"


def pick(table: str, mac: str, subnet: str | None) -> str | None:
    """The first usable IPv4 address of that network card. The guest may have written the table."""
    for text in re.findall(rf"\s{mac}\s+ipv4\s+([0-9.]+)", table):
        try:
            address = ipaddress.IPv4Address(text)
        except ValueError:
            continue
        special = address.is_loopback or address.is_link_local or address.is_unspecified
        if not special and (not subnet or address in ipaddress.IPv4Network(subnet, strict=False)):
            return str(address)
    return None


def _impatience(name: str) -> Command:
    """libvirt would wait for ever, and the agent obeys whoever has the guest."""
    return "guest-agent-timeout", name, "--timeout=5"


def _is_gone(error: str) -> bool:
    return _GONE in error or "Domain not found" in error


def _job(report: str) -> str:
    found = re.search(r"Job type:\s+(\w+)", report)
    return found[1] if found else "None"
