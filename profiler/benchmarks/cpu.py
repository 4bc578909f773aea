"""DGEMM and a memory copy, on every core at once.

Rates are for each second of CPU time, so a neighbour that takes turns on a core does not change
them. How much of the time the workers got is reported apart.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import math
import os
import pathlib
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from profiler import machines, values
from profiler.benchmarks.blas import Blas
from profiler.machines import Machine
from profiler.probes import limits, power, processor
from profiler.values import Json, Values

_ORDER = 640
_DGEMM_SECONDS = 0.5
_COPY_SECONDS = 0.15
_MIN_STEPS = 3
_MIN_BYTES = 32 << 20
_MAX_BYTES = 256 << 20

# Makes, in a worker, the step to time. The step returns how much it has done.
Prepare = Callable[[], Callable[[], float]]


class Outcome(NamedTuple):
    rate: float
    share: float
    watts: float | None


def handle(request: Json) -> Values:
    os.nice(19)
    # If memory does run out, the kernel is to end this and nothing else.
    with contextlib.suppress(OSError):
        pathlib.Path("/proc/self/oom_score_adj").write_text("1000")
    machine = Machine()
    cores = {processor.core_of(machine, cpu): cpu for cpu in sorted(os.sched_getaffinity(0))}
    allowed = min(len(cores), limits.cpus(machine))
    cpus = list(cores.values())[: math.ceil(allowed)]
    room = limits.spare_bytes(machine) // 2 // len(cpus)
    if room < _MIN_BYTES:
        raise OSError("too little memory is free")
    part = allowed / len(cpus)
    found = {"memoryBandwidth": machines.attempt(lambda: _bandwidth(machine, cpus, part, room))}
    try:
        blas = Blas(request["blas"])
        outcome = _on_each(cpus, functools.partial(blas.product, _ORDER), _DGEMM_SECONDS)
    except OSError as error:
        return found | dict.fromkeys(("gflops", "cpuShare"), values.unknown(str(error)))
    method = f"DGEMM on {allowed:g} cores, with {blas.name}"
    found["gflops"] = values.measured(outcome.rate * part / 1e9, method)
    share = min(100.0, 100 * outcome.share / part)
    found["cpuShare"] = values.measured(share, "of the time on those cores that the benchmark got")
    if outcome.watts and allowed == processor.cores(machine)["value"]:
        found["fullWatts"] = values.measured(outcome.watts, f"during DGEMM, {power.RAPL_SCOPE}")
    return found


def _bandwidth(machine: Machine, cpus: Sequence[int], part: float, room: int) -> Json:
    cache = processor.last_level_cache_bytes(machine)
    size = min(max(4 * cache // len(cpus), _MIN_BYTES), _MAX_BYTES, room)
    if size * len(cpus) < 2 * cache:
        raise OSError("the buffers that can be had would fit in the processor's cache")

    def prepare() -> Callable[[], float]:
        source, target = (ctypes.create_string_buffer(size // 2) for _ in range(2))
        for buffer in (source, target):
            ctypes.memset(buffer, 1, len(buffer))

        def copy() -> float:
            ctypes.memmove(target, source, len(source))
            return size

        return copy

    rate = _on_each(cpus, prepare, _COPY_SECONDS).rate * part
    return values.measured(rate / 1e9, "bytes read and written by a copy on each core")


def _on_each(cpus: Sequence[int], prepare: Prepare, seconds: float) -> Outcome:
    gate, opener = os.pipe()
    source, sink = os.pipe()
    for cpu in cpus:
        if os.fork() == 0:
            os.close(opener)
            _work(cpu, prepare, seconds, gate, sink)
    os.close(sink)
    os.close(gate)
    with os.fdopen(source) as reports:
        failures = [text for _ in cpus if (text := reports.readline().strip()) != "ready"]
        rapl, watts = None, None
        with contextlib.suppress(values.Absent, OSError, ValueError):
            rapl = power.Rapl(Machine())
        os.close(opener)
        lines = [reports.readline() for _ in cpus]
    with contextlib.suppress(OSError, ValueError):
        watts = rapl.watts() if rapl else None
    for _ in cpus:
        os.wait()
    if failures or not all(lines):
        raise OSError(next(filter(None, failures), "a worker of the benchmark died"))
    rates, shares = zip(*map(json.loads, lines))
    return Outcome(sum(rates), statistics.fmean(shares), watts)


def _work(cpu: int, prepare: Prepare, seconds: float, gate: int, sink: int) -> NoReturn:
    try:
        os.sched_setaffinity(0, [cpu])
        step = prepare()
        os.write(sink, b"ready\n")
        os.read(gate, 1)
        began, first = time.monotonic(), time.process_time()
        rates: list[float] = []
        while len(rates) < _MIN_STEPS or time.monotonic() - began < seconds:
            before = time.process_time()
            rates.append(step() / (time.process_time() - before))
        share = (time.process_time() - first) / (time.monotonic() - began)
        os.write(sink, f"[{statistics.median(rates)}, {share}]\n".encode())
    except (OSError, MemoryError) as error:
        os.write(sink, f"{str(error) or 'too little memory is free'}\n".encode())
    finally:
        os._exit(0)
