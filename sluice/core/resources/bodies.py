"""What any object has in common, for the kinds that are handled as plain JSON."""

from sluice.core.resources import base
from sluice.core.resources.kinds import Json


def condition(body: Json, type_: str) -> Json:
    """Empty if the object has none of this type."""
    conditions = body.get("status", {}).get("conditions") or []
    return next((item for item in conditions if item["type"] == type_), {})


def is_true(body: Json, type_: str) -> bool:
    return condition(body, type_).get("status") == "True"


def if_unchanged(read: Json | base.Object, patch: Json) -> Json:
    """The patch, made to fail with a Conflict if anyone has written the object since `read`."""
    if isinstance(read, base.Object):
        version = read.metadata.resource_version
    else:
        version = read["metadata"]["resourceVersion"]
    return patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": version}}
