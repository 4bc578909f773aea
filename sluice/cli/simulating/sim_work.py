"""What the commands of `sluice sim` do."""

import contextlib
import dataclasses
import os
import pathlib
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from simulator import effects, policies, scenarios, simulation, studies
from simulator.inputs import documents
from simulator.inputs.settings import FILE_KEYS, Settings
from simulator.learning import episodes
from simulator.outputs import statistics, tables, usage, wording
from simulator.results import Result
from sluice.cli import options
from sluice.cli.simulating import sim_options
from sluice.cli.simulating.sim_output import Destinations as Destinations
from sluice.cli.simulating.sim_output import progress, writing
from sluice.core import extras
from sluice.core.errors import SluiceError

_LIVE = "live"
_SAVED = ("trace", "basic_stats", "detail_stats", "node_utilization")
_DEFAULT_FOLDER = pathlib.Path("simulation")


class Cluster(NamedTuple):
    backend: str
    kubeconfig: pathlib.Path | None
    namespace: str
    image: str


def assignments(flag: str, items: list[str] | None, *, several: bool = False) -> dict[str, Any]:
    found = {}
    for item in items or ():
        key, equals, value = item.partition("=")
        if not equals:
            raise SluiceError(f"{flag} takes KEY=VALUE, not {item}.")
        if several and key.strip() in found:
            raise SluiceError(f"{flag} names {key} twice. Give all its values at once, as A,B.")
        parsed = documents.parse(f"[{value}]" if several else value, f"{flag} {key}")
        found[key.strip()] = value if flag == "--column" else next(iter(parsed), None)
    return found


@contextlib.contextmanager
def settings(
    flags: sim_options.Flags, kubeconfig: pathlib.Path | None = None, namespace: str = "default"
) -> Iterator[Settings]:
    found = Settings.read(flags.files or ()).updated(assignments("--set", flags.set_))
    for flag, key, value in (
        ("--trace", "workload_traces", flags.trace),
        ("--nodes", "cluster_files", flags.nodes),
        ("--slurm-conf", "cluster_slurm_conf", flags.slurm_conf),
        ("--sacctmgr", "cluster_sacctmgr", flags.sacctmgr),
        ("--policy", "scheduler_type", flags.policy),
        ("--seed", "simulation_seed", flags.seed),
        ("--column", "workload_columns", assignments("--column", flags.column) or None),
        ("--inflate", "workload_inflate", flags.inflate),
        ("--slurm-nodes", "cluster_slurm_nodes", flags.slurm_nodes),
    ):
        found = found if value is None else found.updated({key: value}, flag)
    if found["simulation_seed"] is None:
        found = found.updated({"simulation_seed": secrets.randbelow(2**31)})
    if not any(_LIVE in found[key] for key in FILE_KEYS):
        yield found
        return
    with tempfile.TemporaryDirectory(prefix="sluice-live-") as folder:
        snapshot(pathlib.Path(folder), kubeconfig, namespace)
        for key, name in (("workload_traces", "jobs.csv"), ("cluster_files", "nodes.csv")):
            files = [f"{folder}/{name}" if item == _LIVE else item for item in found[key]]
            found = found.updated({key: files})
        yield found


def steerers(
    balancers: list[pathlib.Path] | None, rules: pathlib.Path | None, slurm_groups: list[str] | None
) -> Mapping[str, studies.Steerer]:
    if not balancers:
        if rules or slurm_groups:
            raise SluiceError("--rules and --slurm-group are for a Balancer. Pass --balancer FILE.")
        return {}
    from sluice.cli.simulating import balancing

    return balancing.steerers(balancers, rules, slurm_groups or [])


def run(
    settings: Settings, cluster: Cluster, to: Destinations, steerer: studies.Steerer | None = None
) -> None:
    if steerer and cluster.backend != "virtual":
        raise SluiceError("A Balancer is simulated only in virtual time. Leave out --backend.")
    saved = {name: settings[f"simulation_save_{name}"] for name in _SAVED}
    if to.out is None and any(saved.values()):
        to = to._replace(out=_DEFAULT_FOLDER)
    to.prepare(_inputs(settings), ("events", "jobs", "nodes", "usage", "rewards"))
    if settings["cluster_type"] != "Python" and cluster.backend == "virtual":
        print("This runs in virtual time. Only --backend chooses a cluster.", file=sys.stderr)
    scenario, written = scenarios.build(settings), {}
    effects.check_policy([(settings, scenario)])
    notes = effects.check([(settings, scenario)], cluster.backend, steered=bool(steerer))
    with steerer(scenario) if steerer else contextlib.nullcontext(scenario) as steered:
        if cluster.backend != "virtual":
            result = _on_a_cluster(steered, settings, cluster)
        elif settings["scheduler_save_rewards"]:
            result, written["rewards"] = episodes.rewarded(steered, settings)
        else:
            with progress("Simulating") as show:
                result = simulation.simulate(steered, show if sys.stderr.isatty() else None)
    summary = statistics.summarise(result) | {"seed": scenario.seed}
    summary |= episodes.mean_reward(written["rewards"]) if written else {}
    if to.out and saved["trace"] is not False:
        written["events"] = tables.events(result)
    if to.out and saved["detail_stats"] is not False:
        written |= {"jobs": tables.jobs(result), "nodes": tables.nodes(result)}
    if saved["node_utilization"]:
        written["usage"] = usage.table(result, settings, scenario.seed)
    trial = studies.Trial({"scheduler_type": settings["scheduler_type"]}, settings, scenario.seed)
    variants = studies.aggregate([trial], [summary])
    to.deliver(
        summary,
        variants,
        written,
        lambda: {settings["scheduler_type"]: result},
        notes + scenario.notes(),
    )


def _inputs(settings: Settings) -> set[str]:
    return {name for key in FILE_KEYS for name in settings[key]}


def _clean_up_on_sigterm() -> None:
    """As on Ctrl-C. Not for every run, as compiled code would put a handler off."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def _on_a_cluster(scenario: simulation.Scenario, settings: Settings, cluster: Cluster) -> Result:
    from simulator.clusters import emulating, live

    if scenario.policy.pods != "default":
        raise SluiceError("On this back end kube-scheduler places pods. Pass --policy default.")
    _clean_up_on_sigterm()
    if cluster.backend == _LIVE:
        credentials = options.credentials(cluster.kubeconfig)
        speedup = settings["simulation_speedup"] or 1.0
        with progress("Running on the cluster") as show:
            return live.run(scenario, credentials, cluster.namespace, cluster.image, speedup, show)
    with contextlib.ExitStack() as stack:
        kubeconfig = cluster.kubeconfig or stack.enter_context(_throwaway_scheduler())
        show = stack.enter_context(progress("Asking kube-scheduler"))
        return emulating.run(scenario, kubeconfig, show)


@contextlib.contextmanager
def _throwaway_scheduler() -> Iterator[pathlib.Path]:
    """In a session of its own, so that Ctrl-C leaves it there for the cleaning up."""
    command, pipe = [sys.executable, "-m", "sluice.cli", "lab", "scheduler"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as lab:
        if not (line := lab.stdout and lab.stdout.readline()):
            raise SluiceError("There is no kube-scheduler to ask. Pass --kubeconfig.")
        yield pathlib.Path(line.decode().rstrip())


def study(
    settings: Settings,
    axes: Mapping[str, Sequence[Any]],
    seeds: int,
    workers: int | None,
    to: Destinations,
    pod: pathlib.Path | None = None,
    kubeconfig: pathlib.Path | None = None,
    namespace: str = "default",
    balancers: Mapping[str, studies.Steerer] | None = None,
) -> None:
    if not axes and not balancers:
        axes = {"scheduler_type": [settings["scheduler_type"]]}
    trials = studies.plan(settings, axes, seeds)
    to.prepare(set().union(*(_inputs(trial.settings) for trial in trials[::seeds])), ["runs"])
    first = scenarios.build(trials[0].settings, trials[0].seed)
    notes = effects.check_study(trials[::seeds], steered=bool(balancers))
    for variant in {t.settings["scheduler_type"]: t.settings for t in trials}.values():
        own = dataclasses.replace(first, policy=scenarios.policy(variant)).notes()
        notes += [note for note in own if note not in notes]
    if balancers:
        # Nodes with no side begin free under a Balancer, and without one there is no such pool.
        split = all(node.side is not None for node in first.nodes)
        fixed = {"no Balancer": contextlib.nullcontext} if split else {}
        trials = studies.steered(trials, "balancer", {**fixed, **balancers})
    with progress(f"{len(trials):,} runs") as show:
        if pod:
            from simulator.clusters import sweeping

            _clean_up_on_sigterm()
            credentials = options.credentials(kubeconfig)
            summaries = sweeping.run(trials, pod, credentials, namespace, workers, show)
        else:
            summaries = studies.run(trials, workers, show)
    variants = studies.aggregate(trials, summaries)
    rows = [variant["settings"] | each for variant in variants for each in variant["runs"]]

    def details() -> dict[str, Result]:
        from simulator.outputs import report

        firsts = trials[::seeds] if len(variants) <= report.MAX_DETAILED and not pod else []
        return {wording.title(trial.changes): trial.result() for trial in firsts}

    document = {"version": statistics.VERSION, "variants": variants}
    to.deliver(
        document,
        variants,
        {"runs": tables.of_rows(rows)},
        details,
        notes + studies.unchanged(variants),
    )


def model_file(path: pathlib.Path) -> pathlib.Path:
    if path.suffix != policies.MODEL_SUFFIX:
        raise SluiceError(f"A model's name must end in {policies.MODEL_SUFFIX}, unlike {path}.")
    return path


def train(settings: Settings, model: pathlib.Path, minutes: float) -> None:
    extras.require("train", "torch", "safetensors")
    from simulator.learning import training

    if model_file(model).is_dir() or not os.access(model.parent, os.W_OK):
        raise SluiceError(f"Cannot write {model}. Pass another --model.")
    effects.check([(settings, episodes.scenario(settings, 0, varied=True))], "train")
    with progress("Training") as show:
        outcome = training.train(settings, minutes * 60, show)
    with writing(model) as draft:
        draft.write_bytes(outcome.bidders.to_bytes())
    print(
        f"Saved {model}: {outcome.episodes:,} episodes and {outcome.steps:,} pods in "
        f"{outcome.cpu_seconds:.0f} s of CPU, for a mean reward of {outcome.validation_reward:.4f}."
    )


def snapshot(folder: pathlib.Path, kubeconfig: pathlib.Path | None, namespace: str) -> None:
    from simulator.clusters import snapshots

    for name, rows in snapshots.take(options.credentials(kubeconfig), namespace).items():
        with writing(folder / f"{name}.csv") as draft:
            tables.write(rows, draft)
