"""Conditions of Nodes and pods, which other controllers also write."""

from sluice.core import clock
from sluice.core.resources import base
from sluice.core.resources.kinds import Json


def condition(type_: str, value: bool, reason: str, message: str = "") -> Json:
    return {"type": type_, "status": base.truth(value), "reason": reason, "message": message}


def changed(current: list[Json], wanted: list[Json]) -> list[Json]:
    """The wanted conditions that differ, for a strategic merge patch.

    Health checks time a condition from its transition, so that time moves only with the status.
    """
    by_type = {item["type"]: item for item in current}
    result = []
    for item in wanted:
        old = by_type.get(item["type"], {})
        if any(old.get(field, "") != value for field, value in item.items()):
            steady = old.get("status") == item["status"] and old.get("lastTransitionTime")
            result.append({**item, "lastTransitionTime": steady or clock.now()})
    return result
