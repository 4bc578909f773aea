"""Disks, network cards and accelerators."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from profiler import values
from profiler.machines import MAX_DEVICES, Machine
from profiler.values import Json

PCI = "sys/bus/pci/devices"
_GPU_VENDORS = {0x10DE: "nvidia", 0x1002: "amd", 0x8086: "intel"}
_DISPLAY, _ACCELERATOR = 0x03, 0x12
_CONSOLE_ONLY = {(0x1002, 0x515E)}
_TPUS = {(0x1AC1, 0x089A), *((0x1AE0, device) for device in (0x27, 0x5E, 0x62, 0x63, 0x6F))}
_FPGA_VENDORS = (0x10EE, 0x1172)
_INTEL_FPGAS = {(0x8086, device) for device in (0x09C4, 0x0B2B, 0x0B30, 0xBCCE)}


class Function(NamedTuple):
    address: str
    vendor: int
    device: int
    kind: int

    @property
    def id(self) -> tuple[int, int]:
        return self.vendor, self.device


def functions(machine: Machine) -> list[Function]:
    """Without the virtual functions of a card that is itself listed."""
    found = []
    for address in machine.entries(PCI):
        if not machine.has(f"{PCI}/{address}/physfn"):
            files = (f"{PCI}/{address}/{name}" for name in ("vendor", "device", "class"))
            vendor, device, kind = map(machine.number, files)
            found.append(Function(address, vendor, device, kind >> 16))
    return found


def gpu_functions(machine: Machine) -> list[tuple[str, Function]]:
    """With the vendor's name. Intel's integrated graphics, on bus 0, are left out."""
    return [
        (_GPU_VENDORS[item.vendor], item)
        for item in functions(machine)
        if item.vendor in _GPU_VENDORS
        and item.kind in (_DISPLAY, _ACCELERATOR)
        and item.id not in _CONSOLE_ONLY
        and (item.vendor != 0x8086 or (item.kind == _DISPLAY and item.address[:8] != "0000:00:"))
    ]


def gpus(machine: Machine) -> Json:
    return values.measured(len(gpu_functions(machine)))


def tpus(machine: Machine) -> Json:
    return values.measured(sum(item.id in _TPUS for item in functions(machine)))


def fpgas(machine: Machine) -> Json:
    found = (f for f in functions(machine) if f.vendor in _FPGA_VENDORS or f.id in _INTEL_FPGAS)
    cards = {item.address.rpartition(".")[0] for item in found}
    # One that is part of the processor is on no PCI bus.
    return values.measured(len(cards) or len(machine.glob("sys/class/fpga_manager/*")))


def disks(machine: Machine) -> Json:
    found = []
    for name in _with_hardware(machine, "sys/block"):
        folder = f"sys/block/{name}"
        kind = "hdd" if machine.number(f"{folder}/queue/rotational") else "ssd"
        kind = {"nv": "nvme", "vd": "virtual", "xv": "virtual"}.get(name[:2], kind)
        size = machine.amount(f"{folder}/size") * 512
        # Multipath NVMe lists each path as a hidden disk.
        if size and machine.optional(f"{folder}/hidden") != "1":
            found.append({"name": name, "kind": kind, "gigabytes": round(size / 1e9)})
    return values.measured(found[:MAX_DEVICES])


def nics(machine: Machine) -> Json:
    return values.measured(_nics(machine)[:MAX_DEVICES])


def link_speed(machine: Machine) -> Json:
    speeds = [item.get("gbits", 0) for item in (*_nics(machine), *_rdma_ports(machine))]
    if not any(speeds):
        raise values.Absent("no network card that is up tells its speed")
    return values.measured(max(speeds), "of the fastest link that is up")


def rdma(machine: Machine) -> Json:
    return values.measured(_rdma_ports(machine)[:MAX_DEVICES])


def _nics(machine: Machine) -> list[Json]:
    found = []
    for name in _with_hardware(machine, "sys/class/net"):
        folder = f"sys/class/net/{name}"
        if not machine.has(f"{folder}/device/physfn"):
            nic: Json = {"name": name, "state": machine.text(f"{folder}/operstate")[:16]}
            # The file cannot be read while the link is down, and virtual cards say -1.
            with contextlib.suppress(OSError):
                if nic["state"] == "up" and (megabits := machine.number(f"{folder}/speed")) > 0:
                    nic["gbits"] = megabits / 1000
            found.append(nic)
    return found


def _rdma_ports(machine: Machine) -> list[Json]:
    # A pattern finds nothing in a folder that is missing or unreadable, and that is not "none".
    if "infiniband" in machine.entries("sys/class"):
        machine.entries("sys/class/infiniband")
    found = []
    for folder in machine.glob("sys/class/infiniband/*/ports/*"):
        *_, card, _, number = folder.split("/")
        port: Json = {"name": f"{card}/{number}", "kind": machine.text(f"{folder}/link_layer")[:16]}
        port["state"] = "up" if machine.text(f"{folder}/state").endswith(": ACTIVE") else "down"
        if port["state"] == "up":
            port["gbits"] = int(float(machine.text(f"{folder}/rate").split()[0]))
        found.append(port)
    return found


def _with_hardware(machine: Machine, folder: str) -> list[str]:
    return [name for name in machine.entries(folder) if machine.has(f"{folder}/{name}/device")]
