"""The pool's use since the board was started. It is never stored."""

from collections.abc import Iterable

from sluice.core.resources.kinds import Json
from sluice.dashboard.live import jobs

FIRST_STEP_SECONDS, LAST_STEP_SECONDS, MAX_SAMPLES = 2, 256, 360


class History:
    """Samples grow further apart, until they span a day."""

    def __init__(self) -> None:
        self.samples: list[Json] = []
        self._step = FIRST_STEP_SECONDS

    def is_due(self, now: float) -> bool:
        return not self.samples or now - self.samples[-1]["time"] >= self._step

    def add(self, now: float, figures: Json) -> None:
        """A figure that is left out is not known, and shows as a gap."""
        if len(self.samples) >= MAX_SAMPLES and self._step < LAST_STEP_SECONDS:
            self.samples, self._step = self.samples[::2], 2 * self._step
        sample = {"id": str(int(now)), "time": int(now), **figures}
        self.samples = [*self.samples[1 - MAX_SAMPLES :], sample]


def figures(hosts: Iterable[Json], queues: Iterable[Json]) -> Json:
    found = {f"waiting{queue['id']}": queue["waiting"] for queue in queues}
    rows = list(hosts)
    for side in (jobs.SLURM, jobs.KUBERNETES) if rows else ():
        work = [row["work"] for row in rows if row.get("side") == side]
        found[f"held{side}"] = len(work)
        if not work or set(work) != {None}:
            found[f"busy{side}"] = sum(map(bool, work))
    return found
