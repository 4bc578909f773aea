"""Finds each job's partition, QOS and association, and the limits that follow from them."""

import collections
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simulator.model import CORE, CPU, GPUS, MEMORY, Array, Side, Workload
from simulator.slurm import Association, Limits, Partition, Qos, Slurm
from sluice.core.errors import SluiceError

ROOT = "root"
MAX_DEPTH = 32
_FIELDS = ("user", "account", "partition", "qos")
_UNITS = ((1, "jobs"), (CORE, "CPUs"), (1, "MiB of memory"), (1, "GPUs"), (1, "nodes"))


class Kind(NamedTuple):
    """Jobs of one user, account, partition and QOS."""

    user: int
    row: int
    """Like `user`, an index of the workload's texts: of its partitions."""
    partition: Partition
    qos_name: str
    qos: Qos
    association: Association


class Books:
    def __init__(self, slurm: Slurm, workload: Workload) -> None:
        self._slurm, self._workload = slurm, workload
        self._accounts = {a.account: a for a in slurm.associations if not a.user}
        self._users = {(a.user, a.account, a.partition): a for a in slurm.associations if a.user}
        # For jobs with no account. The readers put a user's default one first.
        self._usual = {a.user: a.account for a in reversed(slurm.associations)}
        for association in slurm.associations:
            for name in (association.account, association.parent):
                self._accounts.setdefault(name, Association(name))
        # Pods pass for the first job, or their namespaces would take shares as accounts.
        batch = workload.jobs["side"] == Side.SLURM
        rows = np.where(batch, np.arange(len(workload)), batch.argmax())
        columns = {field: workload.jobs[field][rows] for field in _FIELDS}
        code = np.zeros(len(workload), np.int64)
        for field, column in columns.items():
            code = code * len(workload.texts[field]) + column
            _, firsts, code = np.unique(code, return_index=True, return_inverse=True)
        self.kind_of: Array = code
        self.kinds = [self._kind(*(int(own[job]) for own in columns.values())) for job in firsts]

    @property
    def associations(self) -> list[Association]:
        """The site's, and one with a single share for each that only the jobs name."""
        return [*self._accounts.values(), *self._users.values()]

    def qos(self, name: str) -> Qos:
        return self._slurm.qos.get(name, Qos())

    def priority(self, kind: Kind) -> int:
        given = (a.priority for a in self._line(kind.association) if a.priority is not None)
        return next(given, 0)

    def limits(self, kind: Kind) -> Iterator[tuple[str, Limits]]:
        """Whose running jobs count together, and the most that they may hold. As in Slurm, a limit
        of the partition's QOS replaces the same one of the job's, and either the association's."""
        own, line = kind.association, self._line(kind.association)
        names = list(dict.fromkeys(filter(None, [kind.partition.qos, kind.qos_name])))
        if kind.qos.overrides_partition:
            names.reverse()
        scopes = {"group": "", "per_user": f" for {own.user}", "per_account": f" in {own.account}"}
        taken = {scope: set[str]() for scope in scopes}
        for name in names:
            for scope, whose in scopes.items():
                limits = getattr(self.qos(name), scope)
                if limits != Limits():
                    yield f"the QOS {name}{whose}", _unless_taken(limits, taken[scope])
        for association in line:
            limits = _unless_taken(association.group, set(taken["group"]))
            if association is own and "jobs" not in taken["per_user"]:
                most = next((a.max_jobs for a in line if a.max_jobs < math.inf), math.inf)
                limits = limits._replace(jobs=min(limits.jobs, most))
            if limits != Limits():
                within = f", on {association.partition}" if association.partition else ""
                whose = f"{association.user} in " if association.user else ""
                yield f"{whose}the account {association.account}{within}", limits

    def refused(self) -> dict[str, Array]:
        """The batch jobs that pass a limit all by themselves, by that limit."""
        work, jobs = self._workload, self._workload.jobs
        nodes = np.ceil(jobs["tasks"] / jobs["per_node"])
        amounts = np.column_stack(
            [np.ones(len(work)), *map(work.total, (CPU, MEMORY, GPUS)), nodes]
        )
        tightest = [np.min([Limits(), *dict(self.limits(k)).values()], axis=0) for k in self.kinds]
        over = (amounts > np.array(tightest)[self.kind_of]) & (jobs["side"] == Side.SLURM)[:, None]
        found = collections.defaultdict(list)
        for job in np.flatnonzero(over.any(axis=1)):
            column, limits = over[job].argmax(), dict(self.limits(self.kinds[self.kind_of[job]]))
            most, whose = min((limit[column], name) for name, limit in limits.items())
            scale, unit = _UNITS[column]
            found[f"the limit of {whose} is {most / scale:,.12g} {unit}"].append(job)
        return {why: np.array(indexes) for why, indexes in found.items()}

    def _kind(self, user: int, account: int, row: int, qos: int) -> Kind:
        texts = self._workload.texts
        name, places = texts["user"][user].lower() or "nobody", texts["partition"][row].split(",")
        project = texts["account"][account].lower() or self._usual.get(name, ROOT)
        self._accounts.setdefault(project, Association(project))
        # A job in several partitions is taken to be in the one with the highest tier.
        known = {place: self._slurm.partitions.get(place, Partition()) for place in places}
        place = max(known, key=lambda place: known[place].tier)
        association = self._users.get((name, project, place)) or self._users.setdefault(
            (name, project, ""), Association(project, name)
        )
        usual = (a.default_qos for a in self._line(association) if a.default_qos)
        qos_name = texts["qos"][qos].lower() or next(usual, "normal")
        return Kind(user, row, known[place], qos_name, self.qos(qos_name), association)

    def _line(self, association: Association) -> list[Association]:
        """A user's association, and the accounts above it."""
        line = [association, self._accounts[association.account]]
        while line[-1].account != ROOT:
            line.append(self._accounts.get(line[-1].parent) or Association(ROOT))
            if len(line) > MAX_DEPTH:
                raise SluiceError(
                    f"The account {association.account} is not within {MAX_DEPTH} steps of root. "
                    "Check that its parents form no circle."
                )
        return line


def _unless_taken(limits: Limits, taken: set[str]) -> Limits:
    """Without the limits that others have set already. Those that are left join them."""
    left = {k: most for k, most in limits._asdict().items() if most < math.inf and k not in taken}
    taken.update(left)
    return Limits(**left)
