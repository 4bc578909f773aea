"""Tells when a machine has fallen away from its own history, or from machines like it."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from profiler import values
from profiler.values import Json, Values

# By how much of its usual level each may fall, however steady it has been.
TOLERANCES = {"gflops": 0.25, "gpuGflops": 0.25, "memoryBandwidth": 0.4, "cpuShare": 0.7}
# These do not vary, so one low reading is enough. Kernels differ a little in what they reserve.
INVENTORY = {"threads": 0.0, "memory": 0.05, "gpus": 0.0}
# So many samples in a row raise an anomaly, or end one.
STRIKES = 3
_RECENT = 5
_USUAL = 20
_MIN_USUAL = 3
_MIN_PEERS = 3
_DEVIATIONS = 4
_WIDEST = 0.85
_LIKENESS = ("cpuModel", "sockets", "cores", "threads", "gpus")


def likeness(known: Values) -> list[object]:
    """Machines for which this is equal should be equally fast."""
    models = sorted(card["model"] for card in values.get(known, "gpuDevices") or ())
    return [*(values.get(known, name) for name in _LIKENESS), models]


def steady(profile: Json, name: str) -> float | None:
    recent = profile["history"].get("series", {}).get(name, {}).get("recent")
    found: float | None = statistics.median(recent) if recent else None
    return values.get(profile["values"], name) if found is None else found


def observe(profile: Json, survey: Values, peers: Sequence[Json]) -> dict[str, str]:
    """Add a survey's samples to the profile's history, and return the anomalies that now hold."""
    found = dict(profile["anomalies"])
    history = profile["history"].setdefault("series", {})
    for name in (*TOLERANCES, *INVENTORY):
        sample = values.get(survey, name)
        if sample is None:
            if survey.get(name, {}).get("absent"):
                history.pop(name, None)
                found.pop(name, None)
            continue
        series = history.setdefault(name, {"usual": [], "recent": []})
        if name in INVENTORY:
            verdict = _take_stock(name, series, sample)
        else:
            verdict = _judge(name, series, sample, peers, flagged=found.get(name, ""))
        found[name] = verdict
    lost = survey.get("lostGpus", {})
    # A driver that does not answer is no recovery.
    if "value" in lost or lost.get("absent"):
        count = lost.get("value")
        found["lostGpus"] = f"NVIDIA's driver has lost {count} of the GPUs" if count else ""
    return {name: verdict for name, verdict in found.items() if verdict}


def in_doubt(profile: Json, peers: Sequence[Json]) -> bool:
    """Whether another benchmark should come soon, to raise an anomaly or to end one."""
    history = profile["history"].get("series", {})
    return bool(profile["anomalies"].keys() & TOLERANCES.keys()) or any(
        history[name]["recent"][-1] < floor
        for name in TOLERANCES.keys() & history.keys()
        for floor, _, _ in _floors(name, history[name], peers)
    )


def _take_stock(name: str, series: Json, sample: float) -> str:
    most = max([sample, *series["usual"]])
    series["usual"] = [most]
    if sample >= most * (1 - INVENTORY[name]):
        return ""
    return f"{name} is {_amount(name, sample)}, and was {_amount(name, most)}"


def _judge(name: str, series: Json, sample: float, peers: Sequence[Json], flagged: str) -> str:
    floors = _floors(name, series, peers)
    series["recent"] = [*series["recent"], sample][-_RECENT:]
    # A low sample must not teach the history that low is usual.
    if all(sample >= floor for floor, _, _ in floors):
        series["usual"] = [*series["usual"], sample][-_USUAL:]
    last = series["recent"][-STRIKES:]
    for floor, level, whose in floors:
        if len(last) == STRIKES and max(last) < floor:
            now = _amount(name, statistics.median(last))
            return flagged or f"{name} is {now}, against {_amount(name, level)} {whose}"
    return flagged if any(min(last) < floor for floor, _, _ in floors) else ""


def _floors(name: str, series: Json, peers: Sequence[Json]) -> list[tuple[float, float, str]]:
    """For each comparison that can be made: the least that is normal, the usual, and whose."""
    others = [level for peer in peers if (level := steady(peer, name)) is not None]
    floors = []
    for samples, needed, whose in (
        (series["usual"], _MIN_USUAL, "in its own past"),
        (others, _MIN_PEERS, "on machines like it"),
    ):
        if len(samples) >= needed and (level := statistics.median(samples)):
            # The median absolute deviation, scaled to match a standard deviation.
            spread = 1.4826 * statistics.median(abs(sample - level) for sample in samples) / level
            allowance = min(max(TOLERANCES[name], _DEVIATIONS * spread), _WIDEST)
            floors.append((level * (1 - allowance), level, whose))
    return floors


def _amount(name: str, number: float) -> str:
    return f"{number:.10g} {values.UNITS[name]}".removesuffix(f" {values.COUNT}")
