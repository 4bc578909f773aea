"""Incidents over the last week, and the score that sums up how far a machine can be relied on."""

from __future__ import annotations

from collections.abc import Sequence

from profiler import values
from profiler.values import Json, Values

WINDOW_SECONDS = 7 * 86400
# What each incident takes off the stability part.
PENALTIES = {"reboots": 10, "restarts": 5, "oomKills": 2, "nodeFailures": 15}
WEIGHTS = {"stability": 40, "contention": 15, "hardening": 25, "cves": 20}
_COUNTERS = {"restarts": "restartCounter", "oomKills": "oomCounter"}
_MAX_INCIDENTS = 100


def record(
    history: Json, survey: Values, now: float, failures: int | None, planned_boots: Sequence[str]
) -> Values:
    """Add what has happened since the last round to the history, and return the week's counts.

    `failures` are the node's since then, if anyone watches it. Sluice ended the planned boots.
    """
    marks, stamp = history.setdefault("marks", {}), values.timestamp(now)
    since = marks.setdefault("since", stamp)
    boot, last_boot = values.get(survey, "boot"), marks.get("boot")
    rebooted = bool(boot and last_boot and boot != last_boot)
    news = {"reboots": int(rebooted and last_boot not in planned_boots), "nodeFailures": failures}
    for kind, counter in _COUNTERS.items():
        if (count := values.get(survey, counter)) is not None:
            before = 0 if rebooted else int(marks.get(kind, count))
            news[kind], marks[kind] = max(0, count - before), str(count)
    if boot:
        marks["boot"] = boot
    oldest = values.timestamp(now - WINDOW_SECONDS)
    incidents = [item for item in history.get("incidents", []) if item["time"] > oldest]
    incidents += [{"kind": k, "time": stamp, "count": count} for k, count in news.items() if count]
    history["incidents"] = incidents = incidents[-_MAX_INCIDENTS:]
    note = f"watched since {since}" if since > oldest else ""
    found = {
        kind: values.measured(sum(i["count"] for i in incidents if i["kind"] == kind), note)
        for kind in PENALTIES
    }
    sources = {"reboots": "boot", **_COUNTERS}
    found |= {kind: survey[name] for kind, name in sources.items() if "value" not in survey[name]}
    if failures is None:
        found["nodeFailures"] = values.absent("only the manager watches for them")
    if last_boot is None:
        first = values.unknown("it takes a second round to tell")
        found |= {kind: first for kind in sources if "value" in found[kind]}
    return found


def score(known: Values) -> Values:
    """The weighted mean of the parts that are known. An unknown part counts neither way."""
    counts = {kind: values.get(known, kind) for kind in PENALTIES}
    contention, fixable = values.get(known, "contention"), values.get(known, "fixableCves")
    lost = [PENALTIES[kind] * count for kind, count in counts.items() if count is not None]
    points = {
        "stability": None if counts["reboots"] is None else 100 - sum(lost),
        "contention": None if contention is None else 100 - contention,
        "hardening": values.get(known, "hardening"),
        "cves": None if fixable is None else 100 - 2 * fixable,
    }
    parts: list[Json] = [
        {"name": name, "points": max(0, value), "weight": WEIGHTS[name]}
        for name, value in points.items()
        if value is not None
    ]
    if not parts:
        return dict.fromkeys(("trust", "trustParts"), values.absent("none of its parts is known"))
    mean = sum(p["points"] * p["weight"] for p in parts) / sum(p["weight"] for p in parts)
    missing = [name for name, value in points.items() if value is None]
    note = "of 100" + (f", without {', '.join(missing)}" if missing else "")
    return {"trust": values.estimated(round(mean), note), "trustParts": values.estimated(parts, "")}
