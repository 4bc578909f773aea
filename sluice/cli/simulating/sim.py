"""`sluice sim`. The simulator is slow to import, so only its own commands do."""

import enum
import pathlib
from typing import Annotated

import typer

from sluice.cli import options
from sluice.cli.simulating import sim_options as o
from sluice.cli.tables import Format, Output

app = typer.Typer(help="Replay pods and batch jobs on one pool of hosts.", no_args_is_help=True)


class Backend(enum.StrEnum):
    VIRTUAL = "virtual"
    KUBE_SCHEDULER = "kube-scheduler"
    LIVE = "live"


@app.command()
def run(
    files: o.Files = None,
    trace: o.Traces = None,
    nodes: o.Nodes = None,
    slurm_conf: o.SlurmConf = None,
    sacctmgr: o.Sacctmgr = None,
    policy: o.Policy = None,
    seed: o.Seed = None,
    column: o.Columns = None,
    inflate: o.Inflate = None,
    slurm_nodes: o.SlurmNodes = None,
    set_: o.Set = None,
    balancer: Annotated[
        pathlib.Path | None, typer.Option(metavar="FILE", help="This Balancer moves the hosts.")
    ] = None,
    rules: o.Rules = None,
    slurm_group: o.SlurmGroups = None,
    backend: Annotated[Backend, typer.Option(case_sensitive=False)] = Backend.VIRTUAL,
    image: Annotated[str, typer.Option(help="Live pods run its `sleep`.")] = "busybox:1",
    output: Output = Format.TABLE,
    out: o.Out = None,
    tables: o.Tables = o.TableFormat.CSV,
    report: o.Report = None,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Simulate one workload under one policy."""
    from sluice.cli.simulating import sim_work as work

    flags = o.Flags(
        files, trace, nodes, policy, seed, column, inflate, slurm_nodes, set_, slurm_conf, sacctmgr
    )
    steerers = work.steerers([balancer] if balancer else None, rules, slurm_group)
    with work.settings(flags, kubeconfig, namespace) as settings:
        cluster = work.Cluster(backend, kubeconfig, namespace, image)
        to = work.Destinations(output, out, tables, report)
        work.run(settings, cluster, to, *steerers.values())


@app.command()
def compare(
    files: o.Files = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="The policies, with commas or repeated.")
    ] = None,
    balancer: Annotated[
        list[pathlib.Path] | None,
        typer.Option(metavar="FILE", help="A Balancer, to set beside none. May be repeated."),
    ] = None,
    rules: o.Rules = None,
    slurm_group: o.SlurmGroups = None,
    trace: o.Traces = None,
    nodes: o.Nodes = None,
    slurm_conf: o.SlurmConf = None,
    sacctmgr: o.Sacctmgr = None,
    seed: o.Seed = None,
    seeds: o.Seeds = 1,
    column: o.Columns = None,
    inflate: o.Inflate = None,
    slurm_nodes: o.SlurmNodes = None,
    set_: o.Set = None,
    workers: o.Workers = None,
    output: Output = Format.TABLE,
    out: o.Out = None,
    tables: o.Tables = o.TableFormat.CSV,
    report: o.Report = None,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Run several policies, or Balancers, on the same workloads."""
    from sluice.cli.simulating import sim_work as work

    flags = o.Flags(
        files, trace, nodes, None, seed, column, inflate, slurm_nodes, set_, slurm_conf, sacctmgr
    )
    if not policy and not balancer:
        raise typer.BadParameter("Say what to compare, with --policy or --balancer.")
    names = [name.strip() for name in ",".join(policy or ()).split(",")]
    axes = {"scheduler_type": names} if policy else {}
    steerers = work.steerers(balancer, rules, slurm_group)
    with work.settings(flags, kubeconfig, namespace) as settings:
        to = work.Destinations(output, out, tables, report)
        work.study(settings, axes, seeds, workers, to, balancers=steerers)


@app.command()
def sweep(
    files: o.Files = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="A setting, and values to try.")
    ] = None,
    trace: o.Traces = None,
    nodes: o.Nodes = None,
    slurm_conf: o.SlurmConf = None,
    sacctmgr: o.Sacctmgr = None,
    policy: o.Policy = None,
    seed: o.Seed = None,
    seeds: o.Seeds = 1,
    column: o.Columns = None,
    inflate: o.Inflate = None,
    slurm_nodes: o.SlurmNodes = None,
    set_: o.Set = None,
    workers: o.Workers = None,
    pod: Annotated[
        pathlib.Path | None,
        typer.Option(help="Run as an Indexed Job of this Pod, whose command is `sluice`."),
    ] = None,
    output: Output = Format.TABLE,
    out: o.Out = None,
    tables: o.Tables = o.TableFormat.CSV,
    report: o.Report = None,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Run every combination of some settings' values."""
    from sluice.cli.simulating import sim_work as work

    flags = o.Flags(
        files, trace, nodes, policy, seed, column, inflate, slurm_nodes, set_, slurm_conf, sacctmgr
    )
    with work.settings(flags, kubeconfig, namespace) as settings:
        axes = work.assignments("--vary", vary, several=True)
        to = work.Destinations(output, out, tables, report)
        work.study(settings, axes, seeds, workers, to, pod, kubeconfig, namespace)


@app.command()
def train(
    files: o.Files = None,
    model: Annotated[pathlib.Path, typer.Option(help="Where to save it.")] = o.MODEL,
    minutes: Annotated[float, typer.Option(min=0.01, max=10080, help="Of CPU time.")] = 10,
    trace: o.Traces = None,
    nodes: o.Nodes = None,
    seed: o.Seed = None,
    set_: o.Set = None,
) -> None:
    """Train a scheduler whose nodes bid for pods."""
    from sluice.cli.simulating import sim_work as work

    with work.settings(o.Flags(files, trace, nodes, seed=seed, set_=set_)) as settings:
        work.train(settings, model, minutes)


@app.command()
def infer(
    files: o.Files = None,
    model: Annotated[pathlib.Path, typer.Option(help="From `sluice sim train`.")] = o.MODEL,
    trace: o.Traces = None,
    nodes: o.Nodes = None,
    seed: o.Seed = None,
    seeds: o.Seeds = 20,
    set_: o.Set = None,
    workers: o.Workers = None,
    output: Output = Format.TABLE,
    report: o.Report = None,
) -> None:
    """Run a trained scheduler beside the built-in ones, on seeds that it has not seen."""
    from sluice.cli.simulating import sim_work as work

    rivals = ["default", "most-available", "best-fit", "round-robin", "random"]
    with work.settings(o.Flags(files, trace, nodes, seed=seed, set_=set_)) as settings:
        rewarded = settings.updated({"scheduler_save_rewards": True})
        axes = {"scheduler_type": [str(work.model_file(model)), *rivals]}
        work.study(rewarded, axes, seeds, workers, work.Destinations(output, report=report))


@app.command()
def snapshot(
    folder: pathlib.Path,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Save the live pool's hosts and work, as nodes.csv and jobs.csv."""
    from sluice.cli.simulating import sim_work as work

    work.snapshot(folder, kubeconfig, namespace)
    print(f"Replay it with: sluice sim run --nodes {folder}/nodes.csv --trace {folder}/jobs.csv")


@app.command(hidden=True)
def shard(folder: pathlib.Path) -> None:
    """Run one index of a sweep's Job."""
    from simulator.clusters import sweeping

    sweeping.run_shard(folder)
