"""The processors and the memory."""

from __future__ import annotations

import contextlib
import platform
import re

from profiler import values
from profiler.machines import Machine
from profiler.models import processors
from profiler.values import Json

_CPUS = "sys/devices/system/cpu"
_VECTORS = re.compile(r"sse4_2|avx.*|fma|amx_.*|asimd|sve2?|sme|bf16|i8mm")
# An Arm kernel gives numbers in place of a name.
_ARM_PARTS = {
    ("0x41", "0xd0c"): "Arm Neoverse N1",
    ("0x41", "0xd40"): "Arm Neoverse V1",
    ("0x41", "0xd49"): "Arm Neoverse N2",
    ("0x41", "0xd4f"): "Arm Neoverse V2",
    ("0x46", "0x001"): "Fujitsu A64FX",
}
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_MAX_CPUS = 1 << 16


def architecture(machine: Machine) -> Json:
    name = platform.machine() if machine.live else machine.text("proc/sys/kernel/arch")
    return values.measured(_ARCHITECTURES.get(name, name))


def model(machine: Machine) -> Json:
    info = machine.fields("proc/cpuinfo")
    if name := info.get("model name") or info.get("cpu"):
        return values.measured(" ".join(name.split()))
    if part := _ARM_PARTS.get((info.get("CPU implementer", ""), info.get("CPU part", ""))):
        return values.looked_up(part, "by its part number")
    raise ValueError("/proc/cpuinfo names no processor")


def generation(machine: Machine) -> Json:
    info = machine.fields("proc/cpuinfo")
    found = processors.by_name(info.get("model name", ""))
    with contextlib.suppress(KeyError):
        number = info["vendor_id"], int(info["cpu family"]), int(info["model"])
        found = found or processors.by_number(*number)
    if found is None:
        raise ValueError("the processor is of no server family that Sluice knows")
    return values.looked_up(f"{found.family} {found.year}")


def flags(machine: Machine) -> set[str]:
    info = machine.fields("proc/cpuinfo")
    if found := info.get("flags") or info.get("Features"):
        return set(found.split())
    raise ValueError("/proc/cpuinfo lists no flags")


def vector_extensions(machine: Machine) -> Json:
    return values.measured(sorted(filter(_VECTORS.fullmatch, flags(machine))))


def virtual(machine: Machine) -> Json:
    is_guest = "hypervisor" in flags(machine) or machine.has("sys/hypervisor/type")
    if not is_guest and "flags" not in machine.fields("proc/cpuinfo"):
        raise ValueError("only an x86 processor tells whether it has a hypervisor")
    return values.measured(is_guest)


def confidential_computing(machine: Machine) -> Json:
    """Only what is switched on: a processor's flag alone does not make it usable."""

    def enabled(module: str, parameter: str) -> bool:
        return machine.optional(f"sys/module/{module}/parameters/{parameter}") in ("Y", "1")

    listed = flags(machine)
    found = {
        "sev": enabled("kvm_amd", "sev") or machine.has("sys/class/misc/sev-guest"),
        "sev-snp": enabled("kvm_amd", "sev_snp"),
        "sgx": machine.has("sys/class/misc/sgx_enclave"),
        "tdx": enabled("kvm_intel", "tdx") or "tdx_guest" in listed,
    }
    return values.measured([name for name, present in found.items() if present])


def _cpu_list(machine: Machine, name: str) -> str:
    text = machine.text(f"{_CPUS}/{name}")
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text):
        raise ValueError(f"/{_CPUS}/{name} holds {text[:20]!r}, which is no list of CPUs")
    return text


def online(machine: Machine) -> list[int]:
    text = _cpu_list(machine, "online")
    spans = [[int(end) for end in span.split("-")] for span in text.split(",")]
    if sum(max(0, span[-1] - span[0] + 1) for span in spans) not in range(1, _MAX_CPUS + 1):
        raise ValueError(f"/{_CPUS}/online lists no CPU, or more than {_MAX_CPUS}")
    return [cpu for span in spans for cpu in range(span[0], span[-1] + 1)]


def core_of(machine: Machine, cpu: int) -> str:
    return _cpu_list(machine, f"cpu{cpu}/topology/thread_siblings_list")


def threads(machine: Machine) -> Json:
    return values.measured(len(online(machine)))


def cores(machine: Machine) -> Json:
    return values.measured(len({core_of(machine, cpu) for cpu in online(machine)}))


def sockets(machine: Machine) -> Json:
    files = (f"{_CPUS}/cpu{cpu}/topology/physical_package_id" for cpu in online(machine))
    return values.measured(len(set(map(machine.number, files))))


def clock(machine: Machine) -> Json:
    """The base clock. The current one says little, unless nothing scales it."""
    for name, per_mhz in (("cpufreq/base_frequency", 1000), ("acpi_cppc/nominal_freq", 1)):
        text = machine.optional(f"{_CPUS}/cpu0/{name}")
        if text.isdecimal() and int(text):
            return values.measured(int(text) // per_mhz)
    info = machine.fields("proc/cpuinfo")
    if named := re.search(r"@ (\d\.\d+)GHz", info.get("model name", "")):
        return values.looked_up(round(float(named[1]) * 1000), "from the model's name")
    if "cpu MHz" in info and not machine.has(f"{_CPUS}/cpu0/cpufreq"):
        return values.measured(int(round(float(info["cpu MHz"]), -1)), "the current clock")
    raise ValueError("the kernel does not tell the base clock")


def last_level_cache_bytes(machine: Machine) -> int:
    caches = {
        machine.optional(f"{folder}/shared_cpu_list"): machine.optional(f"{folder}/size")
        for folder in machine.glob(f"{_CPUS}/cpu[0-9]*/cache/index3")
    }
    return sum(int(size[:-1]) << 10 for size in caches.values() if re.fullmatch(r"\d+K", size))


def numa_nodes(machine: Machine) -> Json:
    names = machine.entries("sys/devices/system/node")
    return values.measured(sum(bool(re.fullmatch(r"node\d+", name)) for name in names))


def meminfo_bytes(machine: Machine, field: str) -> int:
    found = re.search(rf"^{field}:\s+(\d+) kB", machine.text("proc/meminfo"), re.MULTILINE)
    if found is None:
        raise ValueError(f"/proc/meminfo has no {field}")
    return int(found[1]) << 10


def memory(machine: Machine) -> Json:
    return values.measured(meminfo_bytes(machine, "MemTotal") >> 20)
