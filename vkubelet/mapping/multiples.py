"""The Indexed Job that stands for a script's --array, or for its several nodes."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm.sbatch import values
from slurm_bridge.slurm.sbatch.checks import BadOption

# Kubernetes' limit for a Job that counts failures by index.
MAX_TASKS = 100_000
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::(0*[1-9][0-9]{0,8}))?)?")


class Array(NamedTuple):
    ranges: list[range]
    at_once: int

    @property
    def size(self) -> int:
        return sum(map(len, self.ranges))

    @property
    def variables(self) -> dict[str, int]:
        first, last = self.ranges[0][0], self.ranges[-1][-1]
        facts = {"COUNT": self.size, "MIN": first, "MAX": last}
        return {f"SLURM_ARRAY_TASK_{name}": value for name, value in facts.items()}

    @property
    def wrapper(self) -> list[str]:
        """Runs the words that follow it with the task's id, which it works out from the index."""
        choices, before = "", 0
        for part in self.ranges:
            own = f"{part.start} + {part.step} * (i - {before})"
            before += len(part)
            choices += f"i < {before} ? {own} : " if before < self.size else own
        task = f"export SLURM_ARRAY_TASK_ID=$(({choices}))"
        return ["/bin/sh", "-c", f'i=$JOB_COMPLETION_INDEX; {task}; exec "$@"', "sh"]


def array(text: str) -> Array:
    spelling, percent, limit = text.partition("%")
    found = [_RANGE.fullmatch(word) for word in spelling.strip("[]").split(",")]
    ranges = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) for m in found if m]
    readable = len(ranges) == len(found) and len(text) <= values.MAX_LENGTH
    if not readable or not all(ranges) or (percent and not values.NUMBER.fits(limit)):
        raise BadOption(f"--array cannot be {text[:64]!r}. Give ids such as 0-15, 1,3,7 or 0-99%4.")
    if sum(map(len, ranges)) > MAX_TASKS:
        raise BadOption(f"A Job has at most {MAX_TASKS} indices. Split the array.")
    if len(ranges) > 1:
        ranges = _runs(sorted({task for part in ranges for task in part}))
    size = sum(map(len, ranges))
    return Array(ranges, min(int(limit or 0) or size, size))


def ranks(options: Mapping[str, str]) -> tuple[int, int] | None:
    """The nodes, and the tasks on each, if there are several nodes and all have as many."""
    fewest = re.match(r"([0-9]{1,9})(?![0-9k])", options.get("nodes", ""), re.IGNORECASE)
    counts = [options.get(name, "") for name in ("ntasks", "ntasks-per-node")]
    tasks, each = (int(text) if values.COUNT.fits(text) else 0 for text in counts)
    nodes = int(fewest[1]) if fewest else -(-tasks // each) if each else 1
    each = each or tasks // max(nodes, 1) or 1
    even = tasks in (0, nodes * each) and "ntasks-per-gpu" not in options
    fits = nodes > 1 and nodes * each <= wellknown.MAX_GROUP_PODS
    return (nodes, each) if even and fits else None


def _runs(tasks: list[int]) -> list[range]:
    runs: list[range] = []
    for task in tasks:
        if runs and (len(runs[-1]) == 1 or task == runs[-1][-1] + runs[-1].step):
            runs[-1] = range(runs[-1][0], task + 1, task - runs[-1][-1])
        else:
            runs.append(range(task, task + 1))
    return runs
