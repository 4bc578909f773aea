"""The values of a profile: their names, units and origins."""

from __future__ import annotations

import time
from typing import Any

Json = dict[str, Any]
Values = dict[str, Json]

COUNT = "count"
# Each value's unit, in the order in which they are shown.
SECTIONS = {
    "Hardware": {
        "architecture": "",
        "cpuModel": "",
        "cpuGeneration": "",
        "vectorExtensions": "",
        "sockets": COUNT,
        "cores": COUNT,
        "threads": COUNT,
        "clock": "MHz",
        "numaNodes": COUNT,
        "memory": "MiB",
        "virtual": "",
        "disks": "",
        "nics": "",
        "linkSpeed": "Gbit/s",
        "rdma": "",
        "gpus": COUNT,
        "lostGpus": COUNT,
        "gpuDevices": "",
        "gpuMemory": "MiB",
        "tpus": COUNT,
        "fpgas": COUNT,
        "confidentialComputing": "",
    },
    "Speed": {
        "cpuLimit": "CPUs",
        "gflops": "GFLOP/s",
        "cpuShare": "%",
        "memoryBandwidth": "GB/s",
        "gpuGflops": "GFLOP/s",
    },
    "Energy": {
        "watts": "W",
        "idleWatts": "W",
        "fullWatts": "W",
        "efficiency": "GFLOP/J",
        "gpuWatts": "W",
        "gpuFullWatts": "W",
        "gpuEfficiency": "GFLOP/J",
    },
    "Cost": {"price": "USD/h", "costTier": ""},
    "Trust": {
        "trust": "points",
        "trustParts": "",
        "reboots": "in 7 days",
        "restarts": "in 7 days",
        "oomKills": "in 7 days",
        "nodeFailures": "in 7 days",
        "contention": "%",
        "hardening": "%",
        "failedChecks": "",
        "openCves": COUNT,
        "fixableCves": COUNT,
    },
    "Network": {"latency": "us", "bandwidth": "Gbit/s", "networkGroup": ""},
}
UNITS = {name: unit for section in SECTIONS.values() for name, unit in section.items()}
_MAX_NOTE = 300


class Absent(Exception):
    """The machine has no such thing, so an earlier value no longer holds."""


def measured(value: Any, note: str = "") -> Json:
    return _found("Measured", value, note)


def looked_up(value: Any, note: str = "") -> Json:
    return _found("LookedUp", value, note)


def estimated(value: Any, note: str, band: tuple[float, float] | None = None) -> Json:
    ends = {"low": rounded(band[0]), "high": rounded(band[1])} if band else {}
    return {**_found("Estimated", value, note), **ends}


def unknown(reason: str) -> Json:
    """An earlier value stays, and is marked as stale."""
    return {"origin": "Unknown", "note": reason[:_MAX_NOTE]}


def absent(reason: str) -> Json:
    return {**unknown(reason), "absent": True}


def get(values: Values, name: str) -> Any:
    return values.get(name, {}).get("value")


def rounded(number: float) -> float:
    """To three figures, as no measurement here is better."""
    return float(f"{number:.3g}")


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _found(origin: str, value: Any, note: str) -> Json:
    value = rounded(value) if isinstance(value, float) else value
    value = value[:_MAX_NOTE] if isinstance(value, str) else value
    return {"value": value, "origin": origin, **({"note": note[:_MAX_NOTE]} if note else {})}
