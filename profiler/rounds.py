"""From the last profile and a new survey to the next profile. It touches no machine."""

from __future__ import annotations

import copy
import dataclasses
import pathlib
from collections.abc import Sequence

from profiler import anomalies, cves, estimates, labels, surveys, trust, values
from profiler.values import Json, Values

VERSION = 1
# Readings that never repeat. One within this part of the last is no change, so nothing is written.
_DEAD_BANDS = {"watts": 0.15, "gpuWatts": 0.15, "contention": 0.25}
# A machine has no say in its price or its place in the network.
_SURVEYED = values.UNITS.keys() - {*values.SECTIONS["Cost"], *values.SECTIONS["Network"]}
_NOT_YET = {
    **dict.fromkeys(values.SECTIONS["Speed"], "not benchmarked"),
    **dict.fromkeys(values.SECTIONS["Network"], "it has not been measured against another Host"),
}


@dataclasses.dataclass(frozen=True)
class Context:
    """What the machine itself cannot know."""

    now: float
    price: float | None = None
    cve_feed: pathlib.Path | None = None
    # The profiles of the other machines in the pool.
    pool: Sequence[Json] = ()
    node_failures: int | None = None
    planned_boots: Sequence[str] = ()


def advance(previous: Json | None, survey: Values, context: Context) -> Json:
    profile = resume(previous)
    fresh = {name: item for name, item in survey.items() if name in _SURVEYED}
    fresh |= cves.count(survey.get("packages", {}), context.cve_feed)
    fresh |= trust.record(
        profile["history"], survey, context.now, context.node_failures, context.planned_boots
    )
    # A benchmark's result is news even if it is the same.
    update(profile, fresh, context.now, news=surveys.BENCHMARKED)
    profile["anomalies"] = anomalies.observe(profile, survey, peers_of(profile, context.pool))
    update(profile, estimates.derive(profile["values"], context.price), context.now)
    update(profile, trust.score(profile["values"]), context.now)
    missing = (name for name in _NOT_YET if name not in profile["values"])
    update(profile, {name: values.unknown(_NOT_YET[name]) for name in missing}, context.now)
    profile["labels"] = labels.words(profile)
    return profile


def resume(previous: Json | None) -> Json:
    """A copy to work on. A profile of another version is started afresh."""
    empty = {"version": VERSION, "values": {}, "labels": [], "anomalies": {}, "history": {}}
    kept = previous if previous and previous.get("version") == VERSION else {}
    return copy.deepcopy({name: kept.get(name, default) for name, default in empty.items()})


def forget(profile: Json) -> None:
    """Take the machine as it now is for its usual self."""
    profile["anomalies"] = {}
    profile["history"].update(series={}, incidents=[])


def peers_of(profile: Json, pool: Sequence[Json]) -> list[Json]:
    kind = anomalies.likeness(profile["values"])
    current = (other for other in pool if other.get("version") == VERSION)
    return [other for other in current if anomalies.likeness(other.get("values", {})) == kind]


def is_benchmark_due(profile: Json, pool: Sequence[Json], now: float, seconds: float) -> bool:
    overdue = last_benchmark(profile) <= values.timestamp(now - seconds)
    return overdue or anomalies.in_doubt(profile, peers_of(profile, pool))


def last_benchmark(profile: Json) -> str:
    """Empty if there has been none."""
    results = (profile["values"].get(name, {}) for name in surveys.BENCHMARKED)
    return max((item["time"] for item in results if "value" in item), default="")


def update(profile: Json, fresh: Values, now: float, news: Sequence[str] = ()) -> None:
    """A value that could not be had keeps its last reading, which is marked as stale."""
    known = profile["values"]
    for name, item in fresh.items():
        old = known.get(name, {})
        new = {key: field for key, field in item.items() if key != "absent"}
        if "value" not in new and "value" in old and not item.get("absent"):
            known[name] = {**old, "stale": new["note"]}
            continue
        if "value" in new and values.UNITS[name]:
            new["unit"] = values.UNITS[name]
        if not _is_same(name, old, new) or ("value" in new and name in news):
            known[name] = {**new, "time": values.timestamp(now)}


def _is_same(name: str, old: Json, new: Json) -> bool:
    if name in _DEAD_BANDS and "value" in old and "value" in new:
        close = abs(new["value"] - old["value"]) <= max(_DEAD_BANDS[name] * old["value"], 2)
        new = {**new, "value": old["value"]} if close else new
    return {key: field for key, field in old.items() if key != "time"} == new
