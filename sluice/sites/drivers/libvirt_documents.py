"""libvirt's XML, written and read, and the names that a Site's things have there."""

import dataclasses
import re
import uuid
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sluice.core.resources.hypervisors import Libvirt
from sluice.sites.drivers import interface
from sluice.sites.drivers.interface import DriverError, Order

# The version is that of the tag's attributes, and of the volumes' names.
NAMESPACE = "https://sluice.dev/xmlns/guest/1"
_AGENT = "org.qemu.guest_agent.0"


@dataclasses.dataclass(frozen=True)
class Names:
    """A volume can carry no tag, so its name has the owner's."""

    owner: str

    @property
    def prefix(self) -> str:
        return f"sluice-{_plain(self.owner, '[a-z0-9]{1,32}')}-"

    def domain(self, guest: str) -> str:
        return self.prefix + _plain(guest, "[a-z0-9]{1,32}")

    def disk(self, guest: str) -> str:
        return f"{self.domain(guest)}.qcow2"

    def seed(self, guest: str) -> str:
        return f"{self.domain(guest)}.seed"

    def probe(self, guest: str) -> str:
        return f"{self.domain(guest)}.probe"

    def image(self, label: str) -> str:
        return f"{self.prefix}image-{_plain(label, '[-a-z0-9]{1,63}')}.qcow2"

    def label(self, volume: str) -> str | None:
        found = re.fullmatch(rf"{self.prefix}image-([-a-z0-9]+)\.qcow2", volume)
        return found[1] if found else None

    def seal(self, image: str) -> str:
        """An empty volume that says that an image is whole. libvirt cannot rename one."""
        return f"{image}.whole"

    def identity(self, guest: str) -> uuid.UUID:
        return uuid.uuid5(uuid.NAMESPACE_URL, f"{NAMESPACE}/{self.domain(guest)}")

    def mac(self, guest: str) -> str:
        return f"52:{self.identity(guest).bytes[-5:].hex(':')}"


@dataclasses.dataclass(frozen=True)
class Definition:
    guest: str
    finished: bool
    cpus: int
    memory_mib: int
    has_agent: bool
    run: str | None
    """It changes with each start."""


@dataclasses.dataclass(frozen=True)
class Volume:
    path: str
    format: str
    capacity: int
    file_size: int
    backing: str | None
    """The name of the volume that it records changes to."""
    changed: str
    """When its file was last written or replaced."""


def tag(names: Names, guest: str, *, finished: bool) -> Element:
    return _node("guest", owner=names.owner, id=guest, finished="yes" if finished else "no")


def domain(names: Names, order: Order, settings: Libvirt, folder: str, *, kvm: bool) -> bytes:
    label = tag(names, order.id, finished=False)
    label.tag = "sluice:guest"
    label.set("xmlns:sluice", NAMESPACE)
    # Emulation is slower with a newer model. This is the oldest that RHEL 9 runs on.
    emulated = _node("cpu", _node("model", "Nehalem"), mode="custom", check="none")
    kind = "bridge" if settings.bridge else "network"
    source = _node("source", **{kind: settings.bridge or settings.network or "default"})
    mac = _node("mac", address=names.mac(order.id))
    devices = (
        _disk(f"{folder}/{names.disk(order.id)}", "qcow2", "vda"),
        # Not read-only, because a migration would leave such a disk behind.
        _disk(f"{folder}/{names.seed(order.id)}", "raw", "vdb"),
        _node("interface", source, mac, _node("model", type="virtio"), type=kind),
        _node("channel", _node("target", type="virtio", name=_AGENT), type="unix"),
        _node("rng", _node("backend", "/dev/urandom", model="random"), model="virtio"),
        _node("serial", type="pty"),
        # Nobody sees it, but some images' boot loaders do not start without one.
        _node("video", _node("model", type="vga")),
        _node("controller", type="usb", model="none"),
        _node("memballoon", model="none"),
    )
    system = _node("type", "hvm", arch="x86_64", machine="q35")
    return text(
        _node(
            "domain",
            _node("name", names.domain(order.id)),
            _node("uuid", str(names.identity(order.id))),
            _node("title", order.name),
            _node("metadata", label),
            _node("memory", str(order.flavor.memory_mib), unit="MiB"),
            _node("vcpu", str(order.flavor.cpus)),
            _node("os", system, _node("boot", dev="hd")),
            _node("features", _node("acpi"), _node("apic")),
            _node("cpu", mode="host-model") if kvm else emulated,
            _node("clock", offset="utc"),
            _node("devices", *devices),
            type="kvm" if kvm else "qemu",
        )
    )


def volume(name: str, capacity: int, format_: str, backing: Volume | None = None) -> bytes:
    private = _node("permissions", _node("mode", "0600"))
    version = [_node("compat", "1.1")] if format_ == "qcow2" else []
    root = _node(
        "volume",
        _node("name", name),
        _node("capacity", str(capacity)),
        _node("allocation", "0"),
        _node("target", _node("format", type=format_), private, *version),
    )
    if backing:
        below = _node("path", backing.path), _node("format", type=backing.format)
        root.append(_node("backingStore", *below))
    return text(root)


def backup(path: str) -> bytes:
    into = _node("target", file=path), _node("driver", type="qcow2")
    disks = _node("disk", *into, name="vda", type="file"), _node("disk", name="vdb", backup="no")
    return text(_node("domainbackup", _node("disks", *disks)))


def read_domain(document: str, names: Names) -> Definition | None:
    """None for a domain that is not this Site's, such as a person's clone of one that is."""
    root = _parse(document)
    label = root.find(f"metadata/{{{NAMESPACE}}}guest")
    if label is None or label.get("owner") != names.owner:
        return None
    guest = label.get("id", "")
    if root.findtext("name") != names.prefix + guest:
        return None
    agent = root.find(f"devices/channel/target[@name='{_AGENT}'][@state='connected']")
    cpus, kib = _number(root, "vcpu"), _number(root, "memory")
    finished = label.get("finished") != "no"
    return Definition(guest, finished, cpus, kib // 1024, agent is not None, root.get("id"))


def read_volume(document: str) -> Volume:
    root = _parse(document)
    format_, backing = root.find("target/format"), root.findtext("backingStore/path")
    return Volume(
        root.findtext("target/path", ""),
        "raw" if format_ is None else format_.get("type", "raw"),
        _number(root, "capacity"),
        _number(root, "physical"),
        backing.rpartition("/")[2] if backing else None,
        " ".join(root.findtext(f"target/timestamps/{time}", "") for time in ("mtime", "ctime")),
    )


def read_folder(pool: str) -> str | None:
    root = _parse(pool)
    return root.findtext("target/path") if root.get("type") in ("dir", "fs", "netfs") else None


def offers_kvm(capabilities: str) -> bool:
    return _parse(capabilities).find("guest/arch[@name='x86_64']/domain[@type='kvm']") is not None


def text(root: Element) -> bytes:
    return ElementTree.tostring(root, encoding="unicode").encode()


def _disk(path: str, format_: str, device: str) -> Element:
    driver = _node("driver", name="qemu", type=format_, discard="unmap")
    target = _node("target", dev=device, bus="virtio")
    return _node("disk", driver, _node("source", file=path), target, type="file", device="disk")


def _node(element: str, /, *content: Element | str, **attributes: str) -> Element:
    node = Element(element, attributes)
    for item in content:
        if isinstance(item, str):
            node.text = item
        else:
            node.append(item)
    return node


def _parse(document: str) -> Element:
    try:
        return ElementTree.fromstring(document)
    except ElementTree.ParseError as error:
        message = "A hypervisor's answer is not XML. Check that virsh works against it."
        raise DriverError(interface.FAILED, message) from error


def _number(root: Element, path: str) -> int:
    digits = root.findtext(path, "").strip()
    return int(digits) if digits.isdecimal() else 0


def _plain(word: str, pattern: str) -> str:
    if not re.fullmatch(pattern, word):
        raise DriverError(interface.INVALID, f"{word!r} cannot name a guest. Use {pattern}.")
    return word
