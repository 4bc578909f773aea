"""The arrays that a site's scheduler works on."""

from typing import NamedTuple

from simulator.engine.state import record
from simulator.model import Array

# A level outweighs any priority, as those have 32 bits.
LEVEL = 2.0**32

RULES = record(
    # epoch is the Unix time at which the clock starts, as backfill rounds by the real one.
    f8="age_weight fair_share_weight max_age half_life period interval epoch "
    "backfill_interval window resolution "
    # When each was last done.
    "ranked_at swept_at backfilled_at",
    i8="fair_tree queue_depth backfill_depth per_user per_partition "
    # The rows in use of Site.queue and Site.bookings.
    "queued booked "
    # What is owed, because something has changed.
    "rank_due sweep_due backfill_due",
)
# Jobs of one user, account, partition and QOS. With rank, Site.preempts says whom they may preempt,
# and ending is how they end if they are preempted.
KIND = record(
    f8="level",
    i4="user partition association first_claim last_claim rank preempts ending",
)
# priority is the part that never changes, and billing is the usage of each second. Jobs that
# follow each other and ask for the same, as an array's do, have one shape.
JOB = record(f8="priority billing", i4="kind shape")
# The tree is laid out by depth, and padded so that all users are at the last. share is the part of
# its parent's, or NONE if it stands as its parent does. rate is the billing of its running jobs.
ASSOCIATION = record(f8="share usage rate since norm standing factor", i8="parent")
# A stretch of time in which a node is held by a share of a run, or reserved for a waiting job.
BOOKING = record(f8="start end", i8="share", i4="job next")
# running and reserved begin each node's lists of bookings, which are in order of time.
NODE = record(f8="weight", i4="running reserved")


class Site(NamedTuple):
    rules: Array
    jobs: Array
    kinds: Array
    queue: Array
    """Rows of minus a job's level and priority, and the job."""
    associations: Array
    depths: Array
    """The first association at each depth, and then their number."""
    ranking: Array
    """Rows of a key and an association, which Fair Tree sorts."""
    claims: Array
    """Rows of Limits, followed by the row of `held` that they apply to."""
    held: Array
    """What running jobs hold, for each user, account or QOS that has limits."""
    preempts: Array
    tried: Array
    """In this pass, how many jobs of each partition, and then of each user, have been tried."""
    nodes: Array
    bookings: Array
    passed: Array
    """The jobs that a backfill pass has tried, and that could not start."""
    times: Array
    """A heap of when each node could next take a job."""
    usable: Array
    """What a job may use of each node, now or later."""
    spare: Array
    """What would be free after preemption."""
