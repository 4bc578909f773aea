"""`sluice plan`. The simulator is slow to import, so only this command's work does."""

import pathlib
from typing import Annotated

import typer

from sluice.cli import options, tables


def plan(
    balancer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="A Balancer, or a manifest of one. By default the only one, or an imagined one.",
        ),
    ] = None,
    snapshot: Annotated[
        pathlib.Path | None,
        typer.Option(metavar="FILE", help="From `sluice rules snapshot`, for the live pool."),
    ] = None,
    rules: Annotated[
        pathlib.Path | None, typer.Option(metavar="FILE", help="In place of the Balancer's.")
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOSTS",
            help="A what-if, such as count=4,gpus=8. Also cpu, memory, price, like=HOST and "
            "group=NAME. May be repeated.",
        ),
    ] = None,
    place: Annotated[
        pathlib.Path | None,
        typer.Option(metavar="FILE", help="Say where and when these manifests would run."),
    ] = None,
    horizon: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="How far to look. By default, until the work is done."),
    ] = None,
    runtime: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="For jobs with no time limit. By default they never end."
        ),
    ] = None,
    energy_price: Annotated[float, typer.Option(help="For each kWh.")] = 0.0,
    output: tables.Output = tables.Format.TABLE,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Predict waits, use, energy and cost, if Hosts move and if they do not. Nothing is changed.

    With --place, it fails if some of the work would never start.
    """
    from sluice.cli.simulating import plan_work as work

    source = work.Source(balancer, snapshot, rules, namespace, kubeconfig)
    question = work.Question(add or [], place, horizon, runtime, energy_price)
    raise typer.Exit(0 if work.answer(source, question, output) else 1)
