"""What each GPU's driver tells: NVML for NVIDIA, and sysfs for AMD and Intel."""

from __future__ import annotations

import functools

from profiler import children, machines, values
from profiler.machines import MAX_DEVICES, Machine
from profiler.probes import devices
from profiler.values import Json, Values

_TOTALS = {"gpuMemory": "memoryMiB", "gpuWatts": "watts", "gpuFullWatts": "limitWatts"}
NAMES = ("gpuDevices", "lostGpus", *_TOTALS)
# Without persistence mode, the driver first has to start each card.
NVML_SECONDS = 10


def describe(machine: Machine) -> Values:
    found = devices.gpu_functions(machine)
    answers: Json = {}
    trouble = "its driver does not tell"
    lost = values.absent("there is no NVIDIA GPU")
    if any(vendor == "nvidia" for vendor, _ in found):
        try:
            reply = _ask_nvml(machine)
            answers, lost = reply["cards"], values.measured(reply["lost"])
        except OSError as error:
            trouble, lost = str(error), values.unknown(str(error))
    cards = [
        {"vendor": vendor, "address": item.address, **_from_sysfs(machine, item)}
        | answers.get(item.address, {})
        for vendor, item in found
    ]
    listed = [{k: v for k, v in card.items() if k not in ("watts", "busy")} for card in cards]
    described = {"gpuDevices": values.measured(listed[:MAX_DEVICES]), "lostGpus": lost}
    for name, field in _TOTALS.items():
        described[name] = machines.attempt(functools.partial(_total, cards, field, trouble))
    return described


def _ask_nvml(machine: Machine) -> Json:
    if not machine.live:
        raise OSError("a capture has no driver to ask")
    return children.run("profiler.benchmarks.nvidia", {"action": "describe"}, NVML_SECONDS)


def _total(cards: list[Json], field: str, trouble: str) -> Json:
    if not cards:
        raise values.Absent("there is no GPU")
    for card in cards:
        if field not in card:
            raise ValueError(f"the GPU at {card['address']}: {trouble}")
    total = sum(card[field] for card in cards)
    if field == "limitWatts":
        return values.looked_up(total, "the sum of their power limits")
    return values.measured(total)


def _from_sysfs(machine: Machine, function: devices.Function) -> Json:
    folder = f"{devices.PCI}/{function.address}"
    card: Json = {"model": machine.optional(f"{folder}/product_name")[:64]}
    card["model"] = card["model"] or f"{function.vendor:04x}:{function.device:04x}"
    sources = (
        ("memoryMiB", "mem_info_vram_total", 1 << 20),
        ("watts", "hwmon/*/power1_average", 10**6),
        ("watts", "hwmon/*/power1_input", 10**6),
        ("limitWatts", "hwmon/*/power1_cap", 10**6),
        ("limitWatts", "hwmon/*/power1_max", 10**6),
    )
    for field, pattern, per_unit in sources:
        for text in map(machine.optional, machine.glob(f"{folder}/{pattern}")):
            if text.isdecimal() and int(text):
                card.setdefault(field, int(text) // per_unit)
    return card
