"""`sluice capacity`. The simulator is slow to import, so that waits until the command runs."""

import contextlib
import dataclasses
import pathlib
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import tables
from sluice.cli.simulating import sim_options as o
from sluice.core.errors import SluiceError

if TYPE_CHECKING:
    from sluice.capacity import Answer

_REPORT = pathlib.Path("sluice-capacity.html")
_WIDTH = 100
# Outside a terminal, a long step says this often that it is alive.
_QUIET_SECONDS = 30


def capacity(
    sacct: Annotated[
        list[str] | None,
        typer.Option(
            "--sacct",
            "--trace",
            metavar="FILE",
            help="Slurm's history, or any trace. May be repeated.",
        ),
    ] = None,
    slurm_conf: o.SlurmConf = None,
    sacctmgr: o.Sacctmgr = None,
    pods: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="From `kubectl get pods -A -o json`. May be repeated."),
    ] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="From `kubectl get nodes -o json`, or as for `sluice sim`."
        ),
    ] = None,
    target_wait: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The mean wait to reach. By default, half of today's."),
    ] = None,
    pod_wait: Annotated[
        str | None, typer.Option(metavar="TIME", help="A target of their own for pods.")
    ] = None,
    buy: Annotated[
        str | None,
        typer.Option(
            metavar="NODE",
            help="What is on offer, as cpu=128,memory=512Gi. By default, copies of today's.",
        ),
    ] = None,
    column: o.Columns = None,
    slurm_nodes: o.SlurmNodes = None,
    report: Annotated[
        pathlib.Path, typer.Option(metavar="FILE", help="The HTML report.")
    ] = _REPORT,
    output: tables.Output = tables.Format.TABLE,
) -> None:
    """Say from a site's history what Sluice would gain it, and how many nodes to buy."""
    if not sacct and not pods:
        raise SluiceError("Pass the site's history, as --sacct FILE --slurm-conf FILE --pods FILE.")
    from simulator.inputs import pools
    from sluice import capacity as planner
    from sluice.capacity import answers, wording
    from sluice.cli.simulating import plan_input, sim_output, sim_work

    targets = plan_input.time("--target-wait", target_wait), plan_input.time("--pod-wait", pod_wait)
    offer, *others = pools.read(buy) if buy else [None]
    if others:
        raise SluiceError("--buy describes one node. The planner finds how many.")
    traces = [*(sacct or ()), *(pods or ())]
    inputs = [*traces, *(nodes or ()), *(sacctmgr or ()), *(slurm_conf or ())]
    sim_output.Destinations(output, report=report).prepare(inputs, ())
    with _progress() as show:
        show("Reading the files", 0)
        columns = sim_work.assignments("--column", column)
        site = planner.read(
            traces,
            slurm_conf=slurm_conf or (),
            sacctmgr=sacctmgr or (),
            nodes=nodes or (),
            slurm_nodes=slurm_nodes,
            columns=columns,
        )
        answer = planner.assess(
            site, target_wait=targets[0], pod_wait=targets[1], buy=offer, on_progress=show
        )
    if output == tables.Format.JSON:
        confidence = wording.trust(answer)[0]
        tables.print_json(
            version=answers.VERSION, confidence=confidence, **dataclasses.asdict(answer)
        )
    else:
        print(_summary(answer), flush=True)
    with sim_output.writing(report) as draft:
        draft.write_text(planner.report(answer), encoding="utf-8")
    print(f"\nThe report, with what is assumed, is in {report}.", file=sys.stderr)


def _summary(answer: "Answer") -> str:
    from sluice.capacity import wording
    from sluice.cli.simulating.sim_output import aligned

    def prose(*paragraphs: str) -> str:
        return "\n".join(textwrap.fill(tables.printable(text), _WIDTH) for text in paragraphs)

    word, reasons = wording.trust(answer)
    parts = [
        prose(*wording.never_ran(answer)),
        prose(wording.basis(answer)),
        prose(wording.gain(answer)),
        wording.waits(answer),
        prose(wording.purchase(answer)),
        wording.nodes(answer),
        prose(" ".join([f"Confidence is {word}.", *reasons])),
        wording.checks(answer),
    ]
    return "\n\n".join(part if isinstance(part, str) else aligned(part) for part in parts if part)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str, int], None]]:
    """In a terminal, one line that changes. Otherwise a line for each step."""
    if sys.stderr.isatty():
        import rich.console
        import rich.progress as p

        columns = p.SpinnerColumn(), p.TextColumn("{task.description}"), p.TimeElapsedColumn()
        with p.Progress(*columns, console=rich.console.Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda step, count: bar.update(task, description=_step(step, count))
        return
    said, at = "", 0.0

    def say(step: str, count: int) -> None:
        nonlocal said, at
        if step != said or time.monotonic() > at + _QUIET_SECONDS:
            print(_step(step, count), file=sys.stderr, flush=True)
            said, at = step, time.monotonic()

    yield say


def _step(step: str, count: int) -> str:
    return f"{step} (simulation {count})" if count else step
