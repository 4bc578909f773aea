"""`sluice plan`. The simulator is slow to import, so that waits until the command runs."""

import dataclasses
import math
import pathlib
from typing import Annotated

import typer

from sluice.cli import options, streams, tables
from sluice.cli.simulating import sim_options
from sluice.core.errors import SluiceError

_MOST_WHAT_IFS = 8
_SIZES_ONLY = "A snapshot has no labels, taints, features or partitions, so only sizes are matched."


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
    rules: sim_options.Rules = None,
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
    from balancer.model import Snapshot
    from balancer.simulating import additions, candidates, manifests, placing, planning
    from sluice.cli.simulating import balancing, plan_input, plan_output

    what_ifs = list(map(additions.parse, add or ()))
    ahead, lasting = plan_input.time("--horizon", horizon), plan_input.time("--runtime", runtime)
    if not 0 <= energy_price <= 1e9:
        raise SluiceError("--energy-price must be a number from 0, such as 0.25.")
    if len(what_ifs) > _MOST_WHAT_IFS:
        raise SluiceError(f"A plan takes up to {_MOST_WHAT_IFS} what-ifs. Pass fewer --add.")
    if place and (what_ifs or ahead):
        raise SluiceError("--place goes with neither --add nor --horizon. Ask for one at a time.")
    if snapshot:
        pool = plan_input.saved(snapshot, balancer, rules)
    else:
        pool = plan_input.live(balancer, namespace, kubeconfig)
    now = pool.seen if isinstance(pool.seen, Snapshot) else pool.seen.snapshot
    with balancing.loaded(balancing.rules_in(rules) or pool.rules) as propose:
        terms = planning.Terms(propose, lasting or math.inf, energy_price)
        if not place:
            made = planning.plan(now, terms, what_ifs, ahead)
            made = dataclasses.replace(made, assumptions=[*made.assumptions, *pool.notes])
            plan_output.print_plan(made, output)
            return
        with streams.reading(place, manifests.MAX_BYTES) as data:
            found = candidates.read(data, namespace, pool.seen, pool.pod_policy)
        fixed, balanced = (placing.place(now, found, terms, balanced=b) for b in (False, True))
    notes = [*terms.assumptions(), *pool.notes, *[_SIZES_ONLY] * bool(snapshot)]
    plan_output.print_placements(fixed, balanced, pool.acting, notes, output)
    raise typer.Exit(any(item.why_not for item in (balanced if pool.acting else fixed)))
