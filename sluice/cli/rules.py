"""`sluice rules`."""

import dataclasses
import pathlib
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, streams, tables
from sluice.core.errors import SluiceError

if TYPE_CHECKING:
    from balancer.model import Snapshot

app = typer.Typer(help="Try a Balancer's rules.", no_args_is_help=True)


@app.command()
def check(
    file: Annotated[
        pathlib.Path,
        typer.Argument(
            metavar="FILE", help="CLIPS rules or a Balancer's manifest, or - for stdin."
        ),
    ],
    balancer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Try them on what this Balancer sees now.")
    ] = None,
    saved: Annotated[
        pathlib.Path | None,
        typer.Option("--snapshot", metavar="FILE", help="Try them on a saved snapshot."),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Set the clock: 23:00, 'sat 9:30', 2030-01-31T12:00."),
    ] = None,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Load rules, and show what they would propose and change. Nothing is done.

    It fails if a rule does, or if a proposal is refused.
    """
    from balancer import saving
    from balancer.rules import engine, facts, files, trials

    if at and not (balancer or saved):
        raise SluiceError("--at needs a pool to try the rules on. Add --balancer or --snapshot.")
    with streams.reading(file, files.MAX_BYTES) as data:
        text = files.read(data, balancer)
        facts.zone(text.time_zone or "UTC")
    try:
        with engine.Rules(text.rules, first_line=text.first_line or 1) as rules:
            print(f"{file}: {len(rules.lines)} rule{'s' * (len(rules.lines) != 1)} loaded.")
            if saved:
                pool = saving.read(saved)
            elif balancer:
                pool = _observe(balancer, namespace, kubeconfig)
            else:
                print("To try them on a pool, add --balancer NAME or --snapshot FILE.")
                return
            pool = dataclasses.replace(pool, time_zone=text.time_zone or pool.time_zone)
            if at:
                pool = trials.at(pool, trials.parse_moment(at, pool))
            trial = trials.run(rules, pool)
    except engine.RuleError as error:
        if error.line and text.first_line:
            raise SluiceError(f"{file}:{error.line}: {error.problem}") from None
        raise SluiceError(f"{file}: {'spec.rules: ' if error.line else ''}{error}") from None
    print("\n".join(map(tables.printable, trial.lines)))
    raise typer.Exit(trial.refused)


@app.command()
def snapshot(
    balancer: Annotated[str, typer.Option(metavar="NAME", help="The Balancer.")],
    output: Annotated[
        pathlib.Path | None,
        typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="By default, stdout."),
    ] = None,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Save what a Balancer sees now, to try rules on without a cluster."""
    from balancer import saving

    text = saving.dump(_observe(balancer, namespace, kubeconfig))
    if output is None or str(output) == "-":
        print(text, end="")
        return
    try:
        output.write_text(text)
    except OSError as error:
        raise SluiceError(f"Cannot write {output}: {error.strerror}. Check the path.") from None


def _observe(name: str, namespace: str, kubeconfig: pathlib.Path | None) -> "Snapshot":
    from balancer.live import observing

    return options.with_api(
        kubeconfig, lambda api: observing.read(api, namespace, name), reach_hosts=True
    )
