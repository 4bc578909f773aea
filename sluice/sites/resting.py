"""A Site's rest after a failure, in which nobody asks it for a machine."""

import time

from sluice.core import clock
from sluice.core.kube.client import Client
from sluice.core.resources.instances import Failure
from sluice.core.resources.sites import Site, SiteFailure

OVER_QUOTA = "QuotaExceeded"
_FIRST_SECONDS, _LONGEST_SECONDS = 30, 1800


def seconds_left(site: Site) -> float:
    until = site.status.resting_until
    return max(0, clock.parse_time(until) - time.time()) if until else 0


async def begin(api: Client, site: Site, cause: Failure) -> None:
    """Machines that fail together count once, and a full quota is no fault of the Site's."""
    count = site.status.failure.count if site.status.failure else 0
    blameless = cause.reason == OVER_QUOTA
    if blameless and seconds_left(site):
        return
    count += not blameless and not (count and seconds_left(site))
    seconds = _FIRST_SECONDS * 2 ** (0 if blameless else min(count - 1, 16))
    failure = SiteFailure(**cause.model_dump(), count=count, generation=site.metadata.generation)
    until = clock.format_time(time.time() + min(seconds, _LONGEST_SECONDS))
    status = {"failure": failure.to_json(), "restingUntil": until}
    await api.patch_status(Site.KIND, site.key, status)


async def end(api: Client, site: Site) -> None:
    """For when a machine has come up. One from before the failure does not cut the rest short."""
    if site.status.failure and not seconds_left(site):
        await api.patch_status(Site.KIND, site.key, {"failure": None, "restingUntil": None})
