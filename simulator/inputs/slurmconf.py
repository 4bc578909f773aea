"""Reads a site's nodes and scheduling settings from slurm.conf, or from scontrol's output."""

import dataclasses
import functools
import math
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from simulator import model
from simulator.inputs import sacctmgr, slurmfiles, text, values
from simulator.inputs.slurmfiles import Config, Record
from simulator.model import CORE, Node, Side
from simulator.slurm import Backfill, Partition, Preemption, Priority, Slurm
from slurm_bridge.slurm import units

# Settings that bear on waits and are not modelled, each with the values that do nothing.
_OFF = ("0", "no", "none", "00:00:00", "unlimited", "infinite", "-1")
_IGNORED = {
    "CompleteWait": _OFF,
    "FairShareDampeningFactor": ("1",),
    "Licenses": _OFF,
    "PreemptExemptTime": _OFF,
    "PrioritySiteFactorPlugin": _OFF,
    "PriorityUsageResetPeriod": _OFF,
    "SuspendTime": _OFF,
    "TopologyPlugin": ("topology/none", "topology/default", "topology/flat"),
}
_IGNORED_IN_PARTITIONS = {
    **dict.fromkeys(("ExclusiveUser", "GraceTime", "LLN"), _OFF),
    **dict.fromkeys(("MaxCPUsPerNode", "MaxCPUsPerSocket"), _OFF),
    **dict.fromkeys(("OverSubscribe", "Shared"), ("no", "exclusive", "force:1")),
    "State": ("up",),
}
_IGNORED_OPTIONS = {
    "SchedulerParameters": (
        *("assoc_limit_stop", "bf_busy_nodes", "bf_job_part_count_reserve", "bf_max_job_assoc"),
        *("bf_max_job_start", "bf_max_job_user_part", "bf_min_age_reserve", "bf_min_prio_reserve"),
        *("pack_serial_at_end", "partition_job_depth", "sched_max_job_start"),
    ),
    "PriorityFlags": (
        *("accrue_always", "depth_oblivious", "max_tres_gres", "small_relative_to_time"),
        *(f"no_normal_{factor}" for factor in ("all", "assoc", "part", "qos", "tres")),
    ),
    "SelectTypeParameters": ("cr_lln",),
    "PreemptMode": ("gang", "suspend", "within"),
}
_DOWN = re.compile("down|drain|fail", re.IGNORECASE)
_WEIGHTS = {
    "age": "Age",
    "fair_share": "Fairshare",
    "size": "JobSize",
    "partition": "Partition",
    "qos": "QOS",
    "association": "Assoc",
}


def read(
    paths: Sequence[pathlib.Path], accounting: Sequence[pathlib.Path] = ()
) -> tuple[list[Node], Slurm]:
    """`accounting` is what sacctmgr has printed or dumped."""
    config = slurmfiles.read(paths)
    settings, notes = config.settings, list(_ignored(config))
    books = sacctmgr.read(accounting, settings.text("ClusterName"))
    enforced = bool(
        {"limits", "safe", "all"} & _options(settings, "AccountingStorageEnforce").keys()
    )
    priority = _priority(settings, notes)
    preempts_by = {"preempt/partition_prio": "partition", "preempt/qos": "qos"}.get(
        settings.text("PreemptType").lower(), ""
    )
    if not accounting and (enforced or priority.fair_share or priority.qos or preempts_by == "qos"):
        notes.append(
            "slurm.conf relies on the accounting database, of which nothing was given. So no QOS "
            "or account has a limit or a priority, and each has one share. Pass --sacctmgr."
        )
    if not enforced and books != books.without_limits():
        notes.append("sacctmgr's limits do not apply, as AccountingStorageEnforce lacks `limits`.")
        books = books.without_limits()
    qos = {
        name: dataclasses.replace(own, preemption=_preemption(books.modes[name], settings))
        for name, own in books.qos.items()
    }
    partitions = {
        name: _partition(record, settings, notes) for name, record in config.partitions.items()
    }
    named = {partition.qos for partition in partitions.values()} - {"", *qos}
    if accounting and named:
        notes.append(f"No file describes the QOS {text.listed(named)}. Add `sacctmgr -P show qos`.")
    slurm = Slurm(
        partitions,
        qos,
        books.associations,
        priority,
        _backfill(settings),
        queue_depth=int(_option(settings, "default_queue_depth", Slurm.queue_depth)),
        interval=max(_option(settings, "sched_interval", Slurm.interval), 1),
        preempts_by=preempts_by,
    )
    nodes = _nodes(config, notes)
    return nodes, dataclasses.replace(slurm, ignored=(*dict.fromkeys(notes), *books.ignored))


def _nodes(config: Config, notes: list[str]) -> list[Node]:
    joined: dict[str, list[str]] = {name: [] for name in config.nodes}
    for partition, record in config.partitions.items():
        for name in _members(config, record):
            if name in joined:
                joined[name].append(partition)
            elif config.nodes and not config.settings.text("MaxNodeCount"):
                raise record.fault("Nodes", f"no NodeName line names {text.quote(name)}.")
    select = _options(config.settings, "SelectTypeParameters")
    counts_memory = not select or any("memory" in option for option in select)
    nodes, absent, mixed = [], [], []
    for name, record in config.nodes.items():
        partitions = joined[name] or list(filter(None, record.text("Partitions").split(",")))
        if record.text("State").lower().startswith("future") or (
            config.partitions and not partitions
        ):
            absent.append(name)
            continue
        gpus = record.parsed("Gres", values.gpus) or {}
        if sum(gpus.values()) > model.MAX_GPUS:
            raise record.fault("Gres", f"a node has at most {model.MAX_GPUS} GPUs.")
        types = [type_ for type_ in gpus if type_]
        mixed += [name] * (len(types) > 1)
        memory = record.parsed("RealMemory", values.number) if counts_memory else None
        reserved = record.parsed("MemSpecLimit", values.number) or 0
        nodes.append(
            Node(
                name,
                CORE * _cpus(record),
                # Slurm's default of 1 MiB stands for a size that nobody has stated.
                max(memory - reserved, 0) if memory and memory > 1 else model.MAX_AMOUNT,
                gpus=sum(gpus.values()),
                gpu_model=types[0] if types else "",
                side=Side.SLURM,
                traits=frozenset(types[1:]),
                weight=_whole(record, "Weight", 1),
                partitions=tuple(dict.fromkeys(partitions)),
            )
        )
    if absent:
        notes.append(
            f"Nodes that are in no partition, or FUTURE, are left out: {text.listed(absent)}."
        )
    down = {n.name for n in nodes if _DOWN.search(config.nodes[n.name].text("State"))}
    if down := down | (config.down & {node.name for node in nodes}):
        notes.append(f"Nodes that are down or drained count as in service: {text.listed(down)}.")
    if mixed:
        notes.append(f"On {text.listed(mixed)}, any GPU counts as any of the node's several types.")
    return sorted(nodes, key=lambda node: node.weight)


def _members(config: Config, record: Record, sets: bool = True) -> Iterator[str]:
    """The nodes of a partition, or of a NodeSet."""
    for name in record.parsed("Nodes", slurmfiles.hosts) or ():
        if name.upper() == "ALL":
            yield from config.nodes
        elif sets and name in config.node_sets:
            yield from _members(config, config.node_sets[name], sets=False)
        else:
            yield name
    if feature := record.text("Feature"):
        for name, node in config.nodes.items():
            if feature in (node.text("Features") or node.text("Feature")).split(","):
                yield name


def _cpus(record: Record) -> int:
    threads, boards = _whole(record, "ThreadsPerCore", 1), _whole(record, "Boards", 1)
    sockets = _whole(record, "Sockets", boards * _whole(record, "SocketsPerBoard", 1))
    cpus = sockets * _whole(record, "CoresPerSocket", 1) * threads
    for key in ("Procs", "CPUs", "CPUTot"):
        cpus = _whole(record, key, cpus)
    listed = record.parsed("CpuSpecList", lambda cell: len(slurmfiles.hosts(f"[{cell}]")))
    cpus -= listed or _whole(record, "CoreSpecCount", 0) * threads
    if cpus <= 0:
        raise record.fault("CPUs", "the node has no CPU left for jobs.")
    return cpus


def _partition(record: Record, settings: Record, notes: list[str]) -> Partition:
    both = _whole(record, "Priority", 1)
    billing = _tres_weights(record, "TRESBillingWeights", notes)
    return Partition(
        tier=_whole(record, "PriorityTier", both),
        job_factor=_whole(record, "PriorityJobFactor", both),
        qos=record.text("QOS").lower(),
        billing=billing or Partition.billing,
        preemption=_preemption(record.text("PreemptMode"), settings),
    )


def _preemption(own: str, settings: Record) -> Preemption:
    modes = (settings.text("PreemptMode") if own.lower() in ("", "cluster") else own).lower()
    if "requeue" in modes and settings.text("JobRequeue") != "0":
        return Preemption.REQUEUE
    return Preemption.CANCEL if "requeue" in modes or "cancel" in modes else Preemption.OFF


def _priority(settings: Record, notes: list[str]) -> Priority:
    if settings.text("PriorityType").lower() == "priority/basic":
        return Priority()

    def time(key: str, default: float) -> float:
        given = settings.parsed(key, _seconds)
        return default if given is None else given

    flags = _options(settings, "PriorityFlags")
    weights: dict[str, Any] = {
        field: _whole(settings, f"PriorityWeight{key}", 0) for field, key in _WEIGHTS.items()
    }
    cpu, memory, gpus = _tres_weights(settings, "PriorityWeightTRES", notes) or (0, 0, 0)
    return Priority(
        cpu=cpu,
        memory=memory,
        gpus=gpus,
        max_age=max(time("PriorityMaxAge", Priority.max_age), 1),
        half_life=time("PriorityDecayHalfLife", Priority.half_life) or math.inf,
        period=min(max(time("PriorityCalcPeriod", Priority.period), 1), model.MAX_SECONDS),
        favours_small=settings.text("PriorityFavorSmall").lower() in ("yes", "true", "1"),
        fair_tree=not flags.keys() & {"no_fair_tree", "depth_oblivious"},
        bills_greatest=bool(flags.keys() & {"max_tres", "max_tres_gres"}),
        **weights,
    )


def _tres_weights(record: Record, key: str, notes: list[str]) -> tuple[float, float, float] | None:
    """Of a CPU, a MiB and a GPU, as in CPU=1,Mem=0.25G,GRES/gpu=2."""

    def weight(cell: str) -> float:
        if (power := "kmgtp".find(cell[-1:] or "?")) < 0:
            return values.number(cell)
        return math.ldexp(values.number(cell[:-1]), 10 - 10 * power)

    def weights(cell: str) -> tuple[float, float, float]:
        given = values.pairs(cell)
        cpu, memory, gpus = (weight(given.pop(name, "0")) for name in ("cpu", "mem", "gres/gpu"))
        if given:
            notes.append(f"{key} counts {text.listed(given)}, which is not modelled.")
        return cpu, memory, gpus

    return record.parsed(key, weights)


def _backfill(settings: Record) -> Backfill:
    option = functools.partial(_option, settings)
    interval = option("bf_interval", Backfill.interval)
    off = interval == model.MAX_SECONDS or "builtin" in settings.text("SchedulerType").lower()
    return Backfill(
        interval=max(interval, 1),
        depth=0 if off else int(option("bf_max_job_test", option("max_job_bf", Backfill.depth))),
        per_user=int(option("bf_max_job_user", 0)),
        per_partition=int(option("bf_max_job_part", 0)),
        window=60 * option("bf_window", Backfill.window / 60),
        resolution=max(option("bf_resolution", Backfill.resolution), 1),
    )


def _option(settings: Record, name: str, default: float) -> float:
    """One of SchedulerParameters, in which -1 means never."""
    if name not in (options := _options(settings, "SchedulerParameters")):
        return default
    try:
        return model.MAX_SECONDS if options[name] == "-1" else values.count(options[name])
    except ValueError as error:
        raise settings.fault("SchedulerParameters", f"{name} is not {error}.") from None


def _ignored(config: Config) -> Iterator[str]:
    def given(record: Record, table: dict[str, tuple[str, ...]]) -> Iterator[str]:
        for key, idle in table.items():
            if (value := record.text(key)) and value.lower() not in idle:
                yield f"{key}={value}"

    for setting in given(config.settings, _IGNORED):
        yield f"slurm.conf sets {setting}, which is not modelled."
    for key, names in _IGNORED_OPTIONS.items():
        options = _options(config.settings, key)
        if found := [name for name in names if options.get(name, "0") != "0"]:
            yield f"slurm.conf has {text.listed(found)} in {key}, which is not modelled."
    where: dict[str, list[str]] = {}
    for name, record in config.partitions.items():
        suspends = ["PreemptMode=SUSPEND"] * ("suspend" in _options(record, "PreemptMode"))
        for setting in (*given(record, _IGNORED_IN_PARTITIONS), *suspends):
            where.setdefault(setting, []).append(name)
    for setting, partitions in where.items():
        yield f"slurm.conf sets {setting} for {text.listed(partitions)}, which is not modelled."


def _options(record: Record, key: str) -> dict[str, str]:
    return values.pairs(record.text(key))


def _whole(record: Record, key: str, default: int) -> int:
    given = record.parsed(key, lambda cell: values.count(cell, 2**32))
    return default if given is None else given


def _seconds(cell: str) -> float:
    try:
        return units.seconds(cell)
    except ValueError:
        raise ValueError("a time such as 30 (minutes), 12:00:00 or 7-0") from None
