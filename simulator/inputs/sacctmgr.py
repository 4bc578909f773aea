"""Reads `sacctmgr dump`, `sacctmgr show qos` and `sacctmgr show assoc`."""

import dataclasses
import math
import pathlib
import re
from collections.abc import Iterator, Sequence

from simulator.inputs import text, values
from simulator.inputs.tables import Row, Table
from simulator.inputs.text import InputError
from simulator.model import CORE
from simulator.slurm import Association, Limits, Qos

MAX_RECORDS = 1_000_000
_ENTRY = re.compile(r"""\s*(\w+) - (?:'([^']*)'|"([^"]*)"|([^:\s]+))(.*)""", re.DOTALL)
_OPTION = re.compile(r""":(\w+)=(?:'([^']*)'|"([^"]*)"|((?:gres/\w+:|[^:])*))""")
_LANDMARKS = ("name", "priority", "cluster", "account", "user", "share", "grptres", "maxtrespu")
# Several spellings, as the tables and the dump differ.
_PER_USER = ("maxjobspu", "maxjobsperuser"), ("maxtrespu", "maxtresperuser")
_PER_ACCOUNT = ("maxjobspa", "maxjobsperaccount"), ("maxtrespa", "maxtresperaccount")
_GROUP = ("grpjobs",), ("grptres",)
_AS_PARENT = ("parent", "2147483647")
_IGNORED = (
    *("GraceTime", "GrpJobsAccrue", "GrpTRESMins", "GrpTRESRunMins", "GrpWall", "LimitFactor"),
    *("MaxJobsAccrue", "MaxJobsAccruePA", "MaxJobsAccruePU", "MaxTRESRunMins", "MaxTRESRunMinsPA"),
    *("MaxTRESRunMinsPU", "MaxTRESRunMinsPerAccount", "MaxTRESRunMinsPerUser"),
    *("MinPrioThres", "PreemptExemptTime", "UsageThres"),
)


@dataclasses.dataclass
class Books:
    qos: dict[str, Qos] = dataclasses.field(default_factory=dict)
    modes: dict[str, str] = dataclasses.field(default_factory=dict)
    """Each QOS's PreemptMode, which may leave the choice to slurm.conf."""
    associations: tuple[Association, ...] = ()
    ignored: list[str] = dataclasses.field(default_factory=list)

    def without_limits(self) -> "Books":
        none = Limits()
        qos = {
            name: dataclasses.replace(own, group=none, per_user=none, per_account=none)
            for name, own in self.qos.items()
        }
        free = (dataclasses.replace(a, group=none, max_jobs=math.inf) for a in self.associations)
        return dataclasses.replace(self, qos=qos, associations=tuple(free))


def read(paths: Sequence[pathlib.Path], cluster: str) -> Books:
    """Of several clusters, only the one that is named."""
    books, rows = Books(), [row for path in paths for row in _rows(path)]
    clusters = {row.text("cluster").lower() for row in rows} - {""}
    if len(clusters) > 1:
        if cluster.lower() not in clusters:
            problem = f"it is about {text.listed(clusters)}, and none is slurm.conf's ClusterName."
            raise InputError(paths[0], None, None, problem)
        rows = [row for row in rows if row.text("cluster").lower() in ("", cluster.lower())]
    unmodelled: dict[str, set[str]] = {}
    associations: dict[tuple[str, str, str], Association] = {}
    # A user's default account comes first, for jobs that name none.
    for row in sorted(rows, key=lambda row: _name(row, "defaultaccount") != _name(row, "account")):
        found = [key for key in _IGNORED if row.text(key.lower()).strip("0:.-")]
        if "account" in row.columns:
            own = _association(row, found)
            known = associations.setdefault((own.account, own.user, own.partition), own)
            if "parentname" in row.columns or known.parent == own.parent:
                associations[own.account, own.user, own.partition] = own
        else:
            books.qos[_name(row, "name")] = _qos(row, found)
            books.modes[_name(row, "name")] = row.text("preemptmode")
        for key in found:
            unmodelled.setdefault(key, set()).add(_name(row, "user", "account", "name"))
    books.associations = tuple(associations.values())
    for key, owners in unmodelled.items():
        books.ignored.append(
            f"sacctmgr sets {key} for {text.listed(owners)}, which is not modelled."
        )
    accounts = [a for a in books.associations if not a.user and a.account != "root"]
    if len(accounts) > 1 and not any("parentname" in row.columns for row in rows):
        books.ignored.append(
            "All accounts are taken to be directly under root, as no column is ParentName. "
            "`sacctmgr dump` has the whole tree."
        )
    return books


def _rows(path: pathlib.Path) -> Iterator[Row]:
    is_dump = any(map(_ENTRY.match, text.beginning(path).splitlines()))
    for count, row in enumerate(_dumped(path) if is_dump else _shown(path)):
        if count == MAX_RECORDS:
            raise InputError(path, row.line, None, f"the limit is {MAX_RECORDS:,} records.")
        yield row


def _shown(path: pathlib.Path) -> Table:
    table = Table(path, _LANDMARKS)
    if not table.columns.keys() & {"name", "account"} or len(table.columns) < 2:
        problem = "it is not from `sacctmgr dump`, `show qos` or `show assoc`, with its header."
        raise InputError(path, table.line, None, problem)
    if "parname" in table.columns:  # As older releases head it.
        table.rename("ParentName", "Par Name")
    return table


def _dumped(path: pathlib.Path) -> Iterator[Row]:
    """As the rows of a table."""
    cluster, parent = "", "root"
    for number, line in enumerate(text.lines(path), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not (entry := _ENTRY.match(line)):
            raise InputError(path, number, None, "it is not a line such as Account - 'NAME'.")
        kind, name = entry[1].lower(), entry[2] or entry[3] or entry[4] or ""
        cluster = name if kind == "cluster" else cluster
        parent = {"cluster": "root", "parent": name}.get(kind, parent)
        named = {
            "qos": {"Name": name},
            "cluster": {"Cluster": cluster, "Account": "root"},
            "account": {"Cluster": cluster, "Account": name, "ParentName": parent},
            "user": {"Cluster": cluster, "Account": parent, "User": name},
        }
        if kind in named:
            options = {key: "".join(value) for key, *value in _OPTION.findall(entry[5])}
            yield Row.of(path, number, options | named[kind])


def _qos(row: Row, unmodelled: list[str]) -> Qos:
    flags, factor = _name(row, "flags"), row.get("usagefactor", values.number)
    unmodelled += [flag for flag in ("NoReserve", "NoDecay", "Relative") if flag.lower() in flags]
    unmodelled += ["PreemptMode=suspend"] * ("suspend" in _name(row, "preemptmode"))
    return Qos(
        priority=row.get("priority", values.shortened) or 0,
        usage_factor=1 if factor is None else factor,
        group=_limits(row, *_GROUP, unmodelled),
        per_user=_limits(row, *_PER_USER, unmodelled),
        per_account=_limits(row, *_PER_ACCOUNT, unmodelled),
        overrides_partition="overpartqos" in flags,
        preempts=frozenset(filter(None, _name(row, "preempt").split(","))),
    )


def _association(row: Row, unmodelled: list[str]) -> Association:
    if not (account := _name(row, "account")):
        raise row.fault("account", "it needs a value.")
    field = "share" if "share" in row.columns else "fairshare"
    shares = None if _name(row, field) in _AS_PARENT else row.get(field, values.shortened)
    return Association(
        account,
        user=_name(row, "user"),
        partition=_uncut(row, "partition"),
        parent=_name(row, "parentname") or "root",
        shares=shares if row.text(field) else 1,
        priority=row.get("priority", values.shortened),
        default_qos=_name(row, "defaultqos", "defqos"),
        group=_limits(row, *_GROUP, unmodelled),
        max_jobs=_limits(row, ("maxjobs",), (), unmodelled).jobs,
    )


def _limits(row: Row, jobs: Sequence[str], tres: Sequence[str], unmodelled: list[str]) -> Limits:
    def parse(cell: str) -> dict[str, float]:
        found = {}
        for name, amount in values.pairs(cell).items():
            if name == "mem":
                found["memory"] = values.mebibytes(amount)
            elif name in ("cpu", "node", "gres/gpu"):
                key, unit = {"cpu": ("cpu", CORE), "node": ("nodes", 1)}.get(name, ("gpus", 1))
                found[key] = values.shortened(amount) * unit
            else:
                unmodelled.append(f"a limit on {name}")
        return found

    limits: dict[str, float] = {}
    for field in (*jobs, *tres):
        if _uncut(row, field) not in ("", "-1"):
            limits |= (
                {"jobs": row.need(field, values.shortened)}
                if field in jobs
                else row.need(field, parse)
            )
    return Limits(**limits)


def _name(row: Row, *fields: str) -> str:
    """The first of these that is given. The database keeps names in lower case."""
    return next(filter(None, (_uncut(row, field) for field in fields)), "").lower()


def _uncut(row: Row, field: str) -> str:
    if (cell := row.text(field)).endswith("+"):
        raise row.fault(field, f"sacctmgr cut {text.quote(cell)} short. Run it with -P.")
    return cell
