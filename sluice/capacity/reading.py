"""Makes one scenario of a site's files."""

import dataclasses
import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simulator import scenarios
from simulator.inputs.settings import Settings
from simulator.model import CPU, Array, Side
from simulator.outputs import unplaced
from simulator.simulation import Scenario
from sluice.capacity import nodes as machines
from sluice.capacity import periods, stoppages
from sluice.core.errors import SluiceError

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclasses.dataclass(frozen=True)
class Site:
    scenario: Scenario
    """Today's pool, with the work that fits it."""
    held_back: Array
    """How long each job waited for a stoppage to end, before it comes in the scenario."""
    never_ran: list[dict[str, Any]]
    never_ran_share: float
    assumptions: list[str]
    doubts: list[str]

    @property
    def days(self) -> float:
        return float(np.ptp(self.scenario.workload.jobs["submit"]) / periods.DAY)

    @property
    def first_day(self) -> str | None:
        work = self.scenario.workload
        if work.origin is None:
            return None
        first = work.origin + work.jobs["submit"][0]
        return datetime.datetime.fromtimestamp(first, datetime.UTC).date().isoformat()

    @classmethod
    def of(cls, scenario: Scenario) -> "Site":
        work, assumed, doubts = periods.aligned(scenario.workload)
        for note in scenario.notes():
            # The record checks all that is assumed of Slurm, but nothing shows a missing pod.
            (doubts if note.startswith("kubectl") else assumed).append(note)
        scenario = _pooled(dataclasses.replace(scenario, workload=work), assumed, doubts)
        work, unfit = scenario.workload, scenario.unfit()
        fits, causes = np.ones(len(work), bool), unplaced.listed(work, unfit)
        for jobs in unfit.values():
            fits[jobs] = False
        if not fits.any():
            raise SluiceError(" ".join(["No work fits the nodes.", *unplaced.sentences(causes)]))
        span = max(np.ptp(work.jobs["submit"]), periods.DAY)
        used = work.total(CPU) * np.nan_to_num(work.jobs["duration"], posinf=span)
        work, held = stoppages.held_back(periods.picked(work, np.flatnonzero(fits)))
        if held.any():
            assumed.append(
                f"{np.count_nonzero(held):,} jobs came while Slurm started nothing for hours, as "
                "during maintenance. They wait for that to end, whatever the pool."
            )
        share = float(used[~fits].sum() / max(used.sum(), 1))
        return cls(
            dataclasses.replace(scenario, workload=work), held, causes, share, assumed, doubts
        )


def read(
    traces: Files,
    *,
    slurm_conf: Files = (),
    sacctmgr: Files = (),
    nodes: Files = (),
    slurm_nodes: int | None = None,
    columns: Mapping[str, str] | None = None,
) -> Site:
    """`traces` are the histories of both sides, in any format that the simulator reads."""
    settings = Settings()
    for flag, key, value in (
        ("--sacct", "workload_traces", _names(traces)),
        ("--slurm-conf", "cluster_slurm_conf", _names(slurm_conf)),
        ("--sacctmgr", "cluster_sacctmgr", _names(sacctmgr)),
        ("--nodes", "cluster_files", _names(nodes)),
        ("--slurm-nodes", "cluster_slurm_nodes", slurm_nodes),
        ("--column", "workload_columns", columns),
    ):
        settings = settings.updated({key: value}, flag) if value or value == 0 else settings
    if not slurm_conf and not nodes:
        raise SluiceError("The planner needs today's nodes. Pass --slurm-conf FILE, or --nodes.")
    return Site.of(scenarios.build(settings))


def _names(files: Files) -> list[str]:
    return [os.fspath(f) for f in ([files] if isinstance(files, str | os.PathLike) else files)]


def _pooled(scenario: Scenario, assumed: list[str], doubts: list[str]) -> Scenario:
    """With the nodes that can be shared, each on its side, and no work that is tied to one."""
    work, pool = scenario.workload, list(scenario.nodes)
    busy = set(map(Side, np.unique(work.jobs["side"]).tolist()))
    if any(map(machines.is_control_plane, pool)):
        work = periods.picked(work, np.flatnonzero(~machines.on_control_plane(work, pool)))
        pool = [node for node in pool if not machines.is_control_plane(node)]
        assumed.append("Kubernetes' control plane is left out, with the pods that only it may run.")
    if len(busy) > 1 or any(node.side is not None for node in pool):
        pool = machines.sided(pool)
    sides = dataclasses.replace(scenario, nodes=pool).sides()
    pool = [dataclasses.replace(node, side=side) for node, side in zip(pool, sides, strict=True)]
    _refuse_odd_sides(set(sides), busy)
    work = dataclasses.replace(work, jobs=work.jobs.copy())
    if Side.KUBERNETES in busy and Side.KUBERNETES not in sides:
        workers = machines.imagined_workers(work, pool)
        pool, work.jobs["placement"] = pool + workers, 0
        doubts.append(
            f"Kubernetes' nodes were not given. It is taken to have {len(workers):,} like Slurm's, "
            "and pods' selectors are ignored. Pass --nodes with `kubectl get nodes -o json`."
        )
    work.jobs["home"] = 0
    return dataclasses.replace(scenario, nodes=machines.interchangeable(pool, work), workload=work)


def _refuse_odd_sides(held: set[Side], busy: set[Side]) -> None:
    if Side.FREE in held:
        raise SluiceError("Some nodes are free. Give each the side that has it today.")
    if Side.SLURM in busy - held:
        raise SluiceError("There are batch jobs, and Slurm has no nodes. Pass --slurm-conf FILE.")
    for side, lack in ((Side.SLURM, "jobs. Pass --sacct"), (Side.KUBERNETES, "pods. Pass --pods")):
        if side in held - busy:
            raise SluiceError(
                f"{side.name.title()}'s nodes would all seem idle, as there are no {lack} FILE."
            )
