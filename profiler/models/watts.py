"""A server's power draw from its shape, by a regression on SPECpower results."""

from __future__ import annotations

import math
from typing import NamedTuple

from profiler.models import coefficients, processors
from profiler.models.processors import Generation


class Server(NamedTuple):
    name: str
    generation: Generation
    sockets: int
    cores: int
    threads: int
    mhz: float
    memory_gib: float


class Estimate(NamedTuple):
    value: float
    # Nine held-out servers in ten were within this band.
    low: float
    high: float


def features(server: Server) -> dict[str, float]:
    """The logarithm of the watts for each socket is linear in these."""
    decades = (server.generation.year - 2016) / 10
    cores = math.log(server.cores / server.sockets)
    return {
        "constant": 1,
        "cores": cores,
        "cores by year": cores * decades,
        "clock": math.log(server.mhz / 2500),
        "memory": math.log(server.memory_gib / server.sockets / 32),
        "one socket": server.sockets == 1,
        "low power": processors.is_low_power(server.name),
        "year": decades,
        "year squared": decades**2,
        **{family: server.generation.family == family for family in processors.FAMILIES},
    }


def of_server(server: Server, load: str) -> Estimate:
    """`load` is idle or full."""
    weights = coefficients.WATTS[load]
    exponent = sum(weights[name] * value for name, value in features(server).items())
    watts = server.sockets * math.exp(exponent)
    low, high = coefficients.WATTS_BAND[load]
    return Estimate(watts, watts * low, watts * high)


def of_guest(generation: Generation, cores: int, threads: int, load: str) -> Estimate:
    """A virtual machine's share, by threads, of the servers of its generation."""
    per_thread = coefficients.WATTS_PER_THREAD[load].get(f"{generation.family} {generation.year}")
    if per_thread is None:
        raise ValueError("too few SPECpower results are of this processor's generation")
    typical, low, high = per_thread
    # Where it shows no sibling threads, each may be a whole core of two.
    return Estimate(threads * typical, threads * low, max(threads, 2 * cores) * high)
