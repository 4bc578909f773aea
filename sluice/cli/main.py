"""The entry point."""

import importlib.metadata
import sys
from typing import Annotated, Any

import typer
import typer.core

from sluice.cli import (
    daemons,
    dashboard,
    doctor,
    explain,
    lab,
    lease,
    pool,
    profile,
    pull,
    recipes,
    release,
    rules,
    sites,
    ssh,
    usage,
)
from sluice.cli.attaching import command as attach
from sluice.cli.hosts import commands as host
from sluice.cli.scripts import commands as scripts
from sluice.cli.simulating import capacity, plan, sim
from sluice.core.errors import SluiceError

_SECTIONS = {
    "Try it": ("lab",),
    "Run a pool": (
        "status",
        "dashboard",
        "doctor",
        "host",
        "move",
        "lease",
        "sites",
        "import",
        "ssh",
    ),
    "Run pods on Slurm": ("attach", "explain", "convert", "sbatch", "pull", "usage"),
    "Measure and plan": ("profile", "capacity", "plan", "sim", "rules"),
    "Install it": ("release", "manager", "vkubelet", "gateway", "version"),
}


class _InSections(typer.core.TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        room = formatter.width - width - 6
        for title, names in _SECTIONS.items():
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(room)) for name in names
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_InSections,
    help="Slurm and Kubernetes from one pool of hosts.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(lab.app, name="lab")
app.add_typer(host.app, name="host")
app.add_typer(lease.app, name="lease")
app.add_typer(sim.app, name="sim")
app.add_typer(rules.app, name="rules")
app.command()(pool.status)
app.command()(pool.move)
app.command()(dashboard.dashboard)
app.command()(sites.sites)
app.command()(capacity.capacity)
app.command()(plan.plan)
app.command("import")(recipes.import_)
app.command()(doctor.doctor)
app.command()(profile.profile)
app.command()(ssh.ssh)
app.command()(attach.attach)
app.command()(explain.explain)
app.command(cls=scripts.KeepingDashes, context_settings=scripts.CONVERT)(scripts.convert)
app.command(context_settings=scripts.SBATCH)(scripts.sbatch)
app.command()(pull.pull)
app.command()(usage.usage)
app.command()(release.release)
app.command()(daemons.manager)
app.command()(daemons.vkubelet)
app.command()(daemons.gateway)


@app.command()
def version() -> None:
    """Print Sluice's version."""
    print(importlib.metadata.version("cluster-api-provider-sluice"))


def _version_and_exit(asked: bool) -> None:
    if asked:
        version()
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_version_and_exit, help="Print the version and exit.")


@app.callback()
def _options(_: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="sluice")
    except SluiceError as error:
        print(f"sluice: {error}", file=sys.stderr)
        sys.exit(1)
