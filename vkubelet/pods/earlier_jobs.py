"""Finds out from its pods how far a Job is that another depends on."""

import contextlib
from collections.abc import Iterable

from sluice.core import names
from sluice.core.control.reconciling import Waiting
from sluice.core.resources.kinds import Json
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.sbatch import scripts
from slurm_bridge.slurm.sbatch.checks import BadOption
from vkubelet.bridges.links import Link
from vkubelet.mapping.dependencies import Earlier
from vkubelet.pods import statuses
from vkubelet.translation import workloads

_RETRY_SECONDS = 1.0


def look_up(name: str, everyones: Iterable[Json], link: Link) -> Earlier:
    """Only a script's Job, as another's pods may not all be there, or be made again."""
    pods = [
        pod
        for pod in everyones
        if pod["metadata"].get("labels", {}).get(names.JOB_NAME_LABEL) == name
        and "deletionTimestamp" not in pod["metadata"]
        and workloads.script_of(pod)
    ]
    records = filter(None, (link.pods.get(pod["metadata"]["uid"]) for pod in pods))
    numbers = sorted({parsing.job_number(record.job.id) for record in records} - {""})
    phases = {pod["status"]["phase"] for pod in pods}
    ended = phases and phases <= {*statuses.ENDED_PHASES}
    # Only Slurm knows how a task has done whose pod has been deleted.
    if ended and (phases != {"Succeeded"} or len(pods) >= _size(pods[0])):
        return Earlier(numbers, phases == {"Succeeded"})
    if not numbers:
        message = (
            f"The job depends on Job {name}, which Slurm does not have yet. "
            "That must be the name of a script's Job in this namespace."
        )
        raise Waiting("Dependency", message, retry=_RETRY_SECONDS)
    return Earlier(numbers, None)


def _size(pod: Json) -> int:
    with contextlib.suppress(KeyError, BadOption):
        return len(scripts.tasks(pod["metadata"]["annotations"][f"{names.SBATCH_PREFIX}array"]))
    return 1
