"""A pod is stopped a grace period before its job's time limit, so a short limit is lengthened."""

import math
from collections.abc import Mapping

from slurm_bridge.slurm import units

MAX_MINUTES = 365 * 24 * 60


def room_to_stop(options: Mapping[str, str], grace: int) -> dict[str, str]:
    """The options to change, if the grace period would take over half of the time."""
    seconds = units.seconds(options.get("time", "0"))
    if not 0 < seconds < min(2 * grace, MAX_MINUTES * 60):
        return {}
    # The runner gives a whole grace period only if that leaves a quarter of the limit.
    longer = {"time": str(min(math.ceil(max(seconds + grace, 1.5 * grace) / 60), MAX_MINUTES))}
    # With a least time, Slurm cuts the sum down to a partition's limit, and does not refuse it.
    return longer if "time-min" in options else longer | {"time-min": options["time"]}
