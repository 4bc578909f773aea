"""One look at a machine: all that has to be done on the machine itself."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence

from profiler import children, machines, values
from profiler.machines import Machine
from profiler.probes import (
    devices,
    gpus,
    hardening,
    limits,
    packages,
    power,
    processor,
    stability,
    work,
)
from profiler.values import Json, Values

BENCHMARKED = ("gflops", "cpuShare", "memoryBandwidth", "gpuGflops")
PROBE_SECONDS = 2.0
_BENCHMARK_SECONDS = 30


def _cpu_limit(machine: Machine) -> Json:
    usable = len(os.sched_getaffinity(0) if machine.live else processor.online(machine))
    quota = limits.cpus(Machine() if machine.live else machine)
    return values.measured(min(usable, quota), "what its cgroups and affinity allow")


_PROBES: dict[str, Callable[[Machine], Json]] = {
    "architecture": processor.architecture,
    "cpuModel": processor.model,
    "cpuGeneration": processor.generation,
    "vectorExtensions": processor.vector_extensions,
    "sockets": processor.sockets,
    "cores": processor.cores,
    "threads": processor.threads,
    "clock": processor.clock,
    "numaNodes": processor.numa_nodes,
    "memory": processor.memory,
    "virtual": processor.virtual,
    "confidentialComputing": processor.confidential_computing,
    "disks": devices.disks,
    "nics": devices.nics,
    "linkSpeed": devices.link_speed,
    "rdma": devices.rdma,
    "gpus": devices.gpus,
    "tpus": devices.tpus,
    "fpgas": devices.fpgas,
    "cpuLimit": _cpu_limit,
    "watts": power.watts,
    "contention": stability.contention,
    # These are no values of a profile, but what some are worked out from.
    "boot": stability.boot,
    "oomCounter": stability.oom_kills,
    "restartCounter": stability.restarts,
}


def take(
    machine: Machine, *, benchmark: str, blas: Sequence[str] = (), list_packages: bool = False
) -> Values:
    """`benchmark` is never, idle or always. `blas` has libraries to try before the machine's."""
    probes = _PROBES | ({"packages": packages.installed} if list_packages else {})
    found = machines.collect(
        {name: functools.partial(probe, machine) for name, probe in probes.items()}, PROBE_SECONDS
    )
    found |= _several(hardening.NAMES, lambda: hardening.describe(machine), PROBE_SECONDS)
    patience = gpus.NVML_SECONDS + 1 if values.get(found, "gpus") else PROBE_SECONDS
    found |= _several(gpus.NAMES, lambda: gpus.describe(machine), patience)
    if values.get(found, "gpus") == 0:
        found["gpuGflops"] = values.absent("there is no GPU")
    if benchmark != "never":
        found = _benchmarks(machine, found, blas, polite=benchmark == "idle") | found
    return found


def skipped(state: str) -> Values:
    return dict.fromkeys(BENCHMARKED, values.unknown(f"not benchmarked, as the machine {state}"))


def _several(names: Sequence[str], probe: Callable[[], Values], seconds: float) -> Values:
    result = machines.collect({"": probe}, seconds)[""]
    return dict.fromkeys(names, result) if "origin" in result else result


def _benchmarks(machine: Machine, known: Values, blas: Sequence[str], *, polite: bool) -> Values:
    if not machine.live:
        return skipped("is a capture")
    objection = functools.partial(work.owner, machine) if polite else str
    found = {}
    try:
        if obstacle := work.obstacle(machine):
            if polite:
                raise children.Interrupted(obstacle)
        elif values.get(known, "watts"):
            found["idleWatts"] = known["watts"]
        request = {"blas": list(blas)}
        found |= children.run("profiler.benchmarks.cpu", request, _BENCHMARK_SECONDS, objection)
    except children.Interrupted as error:
        return skipped(str(error))
    except (OSError, ValueError) as error:
        return dict.fromkeys(BENCHMARKED, values.unknown(str(error)))
    found["gpuGflops"] = values.unknown("only NVIDIA's GPUs can be benchmarked")
    if {card["vendor"] for card in values.get(known, "gpuDevices") or ()} == {"nvidia"}:
        found["gpuGflops"] = machines.attempt(lambda: _gpu_gflops(objection))
    return found


def _gpu_gflops(objection: Callable[[], str]) -> Json:
    request = {"action": "benchmark"}
    try:
        reply = children.run("profiler.benchmarks.nvidia", request, _BENCHMARK_SECONDS, objection)
    except children.Interrupted as error:
        return skipped(str(error))["gpuGflops"]
    return values.measured(reply["gflops"], "DGEMM with cuBLAS, summed over the GPUs")
