"""Builds a scenario from settings."""

import contextlib
import dataclasses
import fnmatch
import functools
import pathlib

from simulator.hosts import Action, Delays, Verb
from simulator.inputs import pools, slurmconf, synthetic, text, traces
from simulator.inputs.settings import Settings
from simulator.model import GPUS, Node, Side, Workload
from simulator.policies import Policy
from simulator.simulation import Scenario
from simulator.slurm import Slurm
from sluice.core.errors import SluiceError

_LEARNED = ("daroinfer", "darotrain")
_NO_GPUS = (
    "Slurm's nodes have GPUs, but no job of the trace has any, so none waits for one. sacct "
    "records them in AllocTRES, and only if AccountingStorageTRES has gres/gpu."
)


def build(settings: Settings, seed: int | None = None) -> Scenario:
    seed = (settings["simulation_seed"] or 0) if seed is None else seed
    chosen = policy(settings)
    nodes, slurm = _site(settings)
    has_gpus = any(node.gpus for node in nodes)
    nodes = _nodes(settings, seed, nodes)
    workload, machine = _workload(settings, seed, sum(int(node.cpu // 1000) for node in nodes))
    nodes = nodes or machine
    if not nodes:
        raise SluiceError(
            "There are no nodes. Pass --nodes FILE, or a line such as --nodes "
            "count=16,cpu=64,memory=256Gi, or set cluster_nodes_cloud."
        )
    batch = workload.jobs["side"] == Side.SLURM
    if has_gpus and batch.any() and not workload.total(GPUS)[batch].any():
        workload = dataclasses.replace(workload, notes=(*workload.notes, _NO_GPUS))
    nodes, workload = pools.matched(nodes, traces.completed(workload, _names(nodes, slurm)))
    if factor := settings["workload_inflate"]:
        nodes = [node for node in nodes if node.gpus]
        workload = traces.inflated(workload, factor * sum(node.gpus for node in nodes), seed)
    if (split := settings["cluster_slurm_nodes"]) is not None:
        if split > len(nodes):
            raise settings.fault("cluster_slurm_nodes", f"there are only {len(nodes)} nodes.")
        sides = [Side.SLURM] * split + [Side.KUBERNETES] * (len(nodes) - split)
        nodes = [dataclasses.replace(n, side=side) for n, side in zip(nodes, sides, strict=True)]
    delays = {f.name: settings[f"hosts_{f.name}_seconds"] for f in dataclasses.fields(Delays)}
    return Scenario(
        nodes,
        workload,
        chosen,
        seed,
        script=_script(settings, nodes),
        delays=Delays(**delays),
        mean_time_to_failure=settings["hosts_mean_time_to_failure"],
        max_restarts=settings["workload_pods_max_restarts"],
        energy_price=settings["cluster_energy_price"],
        slurm=slurm,
    )


def policy(settings: Settings) -> Policy:
    words, exploration = settings["scheduler_type"], settings["scheduler_daro_infer_epsilon"]
    try:
        if text.plain(words) in _LEARNED:
            return Policy(pathlib.Path(settings["scheduler_daro_infer_path"]), epsilon=exploration)
        return dataclasses.replace(Policy.parse(words), epsilon=exploration)
    except SluiceError as error:
        raise settings.fault("scheduler_type", str(error)) from error


def _site(settings: Settings) -> tuple[list[Node], Slurm | None]:
    confs, books = (
        [pathlib.Path(name) for name in settings[key]]
        for key in ("cluster_slurm_conf", "cluster_sacctmgr")
    )
    if books and not confs:
        raise settings.fault("cluster_sacctmgr", "it has no effect without --slurm-conf.")
    nodes, slurm = slurmconf.read(confs, books) if confs else ([], None)
    if slurm and not (nodes or settings["cluster_files"]):
        problem = (
            "it has no NodeName lines. Add what `scontrol show nodes` prints, or pass --nodes."
        )
        raise settings.fault("cluster_slurm_conf", problem)
    return nodes, slurm


def _names(nodes: list[Node], slurm: Slurm | None) -> dict[str, set[str]]:
    slurm = slurm or Slurm()
    return {
        "partition": {*slurm.partitions, *(name for node in nodes for name in node.partitions)},
        "qos": set(slurm.qos),
        "account": {each.account for each in slurm.associations},
        "user": {each.user for each in slurm.associations},
    }


def _nodes(settings: Settings, seed: int, configured: list[Node]) -> list[Node]:
    nodes = {node.name: node for node in configured}
    for source in settings["cluster_files"]:
        for node in pools.read(source):
            name = node.name
            if name in nodes and name.startswith("node-"):  # As the reader names the nameless.
                name = f"node-{len(nodes)}"
            if name in nodes:
                raise settings.fault("cluster_files", f"two nodes are named {text.quote(name)}.")
            # Beside slurm.conf's nodes, those with labels are kubectl's.
            worker = configured and node.side is None and node.labels
            side = Side.KUBERNETES if worker else node.side
            nodes[name] = dataclasses.replace(node, name=name, side=side)
    return list(nodes.values()) or synthetic.nodes(settings, seed)


def _workload(settings: Settings, seed: int, processors: int) -> tuple[Workload, list[Node]]:
    """Generated work joins the traces, unless they have work for its side."""
    parts, machine = [], list[Node]()
    if paths := tuple(map(pathlib.Path, settings["workload_traces"])):
        changed = []
        with contextlib.suppress(OSError):  # The reader words the error.
            changed = [path.stat().st_mtime_ns for path in paths]
        columns = tuple(settings["workload_columns"].items())
        part, machine = _traces(paths, tuple(changed), columns, processors)
        parts.append(part)
    side = Side[settings["workload_side"].upper()]
    if settings["workload_tasks"] and not any((part.jobs["side"] == side).any() for part in parts):
        parts.append(synthetic.workload(settings, seed))
    if not parts:
        raise SluiceError("There is no work. Pass --trace FILE, or settings with workload_tasks.")
    return functools.reduce(Workload.beside, parts), machine


@functools.lru_cache(maxsize=2)
def _traces(
    paths: tuple[pathlib.Path, ...],
    changed: tuple[int, ...],
    columns: tuple[tuple[str, str], ...],
    processors: int,
) -> tuple[Workload, list[Node]]:
    """A sweep reads each file once."""
    return traces.read_all(paths, dict(columns), processors)


def _script(settings: Settings, nodes: list[Node]) -> list[tuple[float, Action]]:
    script, names = [], [node.name for node in nodes]
    for event in settings["hosts_events"]:
        hosts = [
            place for place, name in enumerate(names) if fnmatch.fnmatchcase(name, event.hosts)
        ]
        if not hosts:
            hint = text.suggest(event.hosts, names)
            raise settings.fault("hosts_events", f"no node matches {event.hosts}. {hint}")
        if event.action == Verb.MOVE and event.to is None:
            raise settings.fault("hosts_events", f"the move of {event.hosts} needs `to`.")
        script += [
            (event.at, Action(Verb(event.action), h, event.to, event.seconds)) for h in hosts
        ]
    return script
