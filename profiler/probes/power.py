"""Power as the machine itself meters it."""

from __future__ import annotations

import time

from profiler import values
from profiler.machines import Machine
from profiler.values import Json

RAPL_SCOPE = "by RAPL, so of the processors and memory alone"
_SAMPLE_SECONDS = 0.2


class Rapl:
    """Counts the energy that is used from its creation on."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        # The other zones are parts of these, or hold them.
        zones = machine.glob("sys/class/powercap/intel-rapl:*")
        wanted = ("package", "dram")
        self._zones = [zone for zone in zones if machine.text(f"{zone}/name").startswith(wanted)]
        if not self._zones:
            raise values.Absent("the machine has no power meter and no RAPL")
        self._start = self._read()

    def watts(self) -> float:
        (began, before), (ended, after) = self._start, self._read()
        microjoules = sum(
            (new - old) % self._machine.number(f"{zone}/max_energy_range_uj")
            for zone, old, new in zip(self._zones, before, after)
        )
        if not microjoules:
            raise ValueError("RAPL's counters stand still")
        return microjoules / 1e6 / (ended - began)

    def _read(self) -> tuple[float, list[int]]:
        return time.monotonic(), [self._machine.number(f"{z}/energy_uj") for z in self._zones]


def watts(machine: Machine) -> Json:
    for folder in machine.glob("sys/class/hwmon/*"):
        # ACPI's meter keeps its files one folder further down.
        for meter in (folder, f"{folder}/device"):
            is_meter = machine.optional(f"{meter}/name") == "power_meter"
            if is_meter and machine.optional(f"{meter}/power1_average") not in ("", "0"):
                drawn = machine.amount(f"{meter}/power1_average") / 1e6
                return values.measured(drawn, "by the whole machine's power meter")
    rapl = Rapl(machine)
    if not machine.live:
        raise ValueError("RAPL has to be read twice, and a capture has one reading")
    time.sleep(_SAMPLE_SECONDS)
    return values.measured(rapl.watts(), RAPL_SCOPE)
