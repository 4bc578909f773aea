"""Posts the events that `kubectl describe` shows."""

import logging
import time

from sluice.core import clock
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Kind

_MAX_LENGTH = 1024
log = logging.getLogger(__name__)


async def post(
    api: Client, kind: Kind, metadata: Json, reason: str, message: str, *, warning: bool = False
) -> None:
    """Tell of something that happened to an object. A lost event never fails the caller."""
    name, namespace = metadata["name"], metadata.get("namespace", "")
    level = logging.WARNING if warning else logging.INFO
    log.log(level, "%s %s: %s: %s", kind.name, kinds.Key(namespace, name), reason, message)
    try:
        event = describe(kind, metadata, f"{time.time_ns():x}", reason, message, warning=warning)
        await api.create(kinds.EVENT, event)
    except ApiError as error:
        log.warning("Could not post an event on %s %s: %s", kind.name, name, error)


def describe(
    kind: Kind, metadata: Json, suffix: str, reason: str, message: str, *, warning: bool
) -> Json:
    name, namespace, now = metadata["name"], metadata.get("namespace", ""), clock.now()
    return {
        "metadata": {
            "name": f"{name[:200].rstrip('.-')}.{suffix}",
            "namespace": namespace or "default",
        },
        "involvedObject": kind.reference(name, metadata["uid"]) | {"namespace": namespace},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:_MAX_LENGTH],
        "source": {"component": "sluice"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
