"""The values that follow from others: watts where nothing meters them, efficiency, and cost."""

from __future__ import annotations

import functools
from typing import Any

from profiler import machines, values
from profiler.models import cost, watts
from profiler.models.processors import Generation
from profiler.values import Json, Values


def derive(known: Values, true_price: float | None) -> Values:
    found = {
        f"{load}Watts": machines.attempt(functools.partial(_watts, known, load))
        for load in ("idle", "full")
        if known.get(f"{load}Watts", {}).get("origin") != "Measured"
    }
    known = known | found
    found["efficiency"] = machines.attempt(lambda: _efficiency(known))
    found["gpuEfficiency"] = machines.attempt(lambda: _gpu_efficiency(known))
    price = found["price"] = machines.attempt(lambda: _price(known, true_price))
    found["costTier"] = price
    if "value" in price:
        found["costTier"] = {"value": cost.tier(price["value"]), "origin": price["origin"]}
    return found


def _need(known: Values, *names: str) -> list[Any]:
    for name in names:
        if values.get(known, name) is None:
            raise values.Absent(f"it takes {name}, which is unknown")
    return [values.get(known, name) for name in names]


def _watts(known: Values, load: str) -> Json:
    text, is_guest, cores, threads = _need(known, "cpuGeneration", "virtual", "cores", "threads")
    family, year = text.split()
    generation = Generation(family, int(year))
    if is_guest:
        value, low, high = watts.of_guest(generation, cores, threads, load)
        method = "its threads' share of the SPECpower servers of its generation"
        return values.estimated(value, method, (low, high))
    name, sockets, mhz, mib = _need(known, "cpuModel", "sockets", "clock", "memory")
    server = watts.Server(name, generation, sockets, cores, threads, mhz, mib / 1024)
    value, low, high = watts.of_server(server, load)
    return values.estimated(value, "a regression on SPECpower results, without GPUs", (low, high))


def _efficiency(known: Values) -> Json:
    gflops, drawn, limit, threads = _need(known, "gflops", "fullWatts", "cpuLimit", "threads")
    if limit < threads:
        raise values.Absent("the benchmark had only a part of the machine")
    full = known["fullWatts"]
    if full["origin"] == "Measured":
        return values.measured(gflops / drawn, full["note"])
    band = gflops / full["high"], gflops / full["low"]
    return values.estimated(gflops / drawn, "gflops over fullWatts", band)


def _gpu_efficiency(known: Values) -> Json:
    gflops, limit = _need(known, "gpuGflops", "gpuFullWatts")
    return values.estimated(gflops / limit, "at their power limit, so at least this")


def _price(known: Values, true_price: float | None) -> Json:
    if true_price is not None:
        return values.looked_up(true_price, "as the admin has set it") | {"value": true_price}
    threads, memory, gpus = _need(known, "threads", "memory", "gpus")
    gpu_memory = values.get(known, "gpuMemory")
    value, low, high = cost.price(threads, memory / 1024, gpus, gpu_memory and gpu_memory / 1024)
    return values.estimated(value, "what a cloud would charge for this shape", (low, high))
