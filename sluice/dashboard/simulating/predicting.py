"""What one move would do to the work that there is now."""

import asyncio

from balancer.simulating import looking, planning
from simulator.outputs.wording import duration
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources.kinds import Json
from sluice.dashboard.simulating.tasks import Prediction

_STOPPED = "These figures stop only the part on this host, and take it to start again if it can."


def predict(task: Prediction, credentials: Credentials, namespace: str) -> Json:
    async def look() -> looking.Look:
        async with Client(credentials) as api:
            return await looking.look(
                api, namespace, await looking.over_every_group(api, namespace)
            )

    seen = asyncio.run(look())
    snapshot = seen.observation.snapshot
    if task.host not in (host.name for host in snapshot.hosts):
        raise SluiceError(f"The simulator does not know {task.host}.")
    if task.to and not any(g.name == task.to and task.host in g.offers for g in snapshot.groups):
        raise SluiceError(f"The simulator does not know what {task.host} would offer {task.to}.")
    trial = planning.try_move(snapshot, task.host, task.to, task.deadline)
    return {
        "horizon": duration(trial.horizon_seconds),
        "emptySeconds": trial.empty_seconds,
        "arrivalSeconds": trial.arrival_seconds,
        "rows": list(planning.rows([trial.staying, trial.moving], "Jobs and pods stopped")),
        "caveats": [_STOPPED] * (trial.moving.evictions > trial.staying.evictions),
        "assumptions": [*trial.assumptions, *seen.notes],
    }
