"""The entry point."""

import importlib.metadata
import sys

import typer

from sluice.cli import (
    attach,
    daemons,
    dashboard,
    doctor,
    lease,
    pool,
    profile,
    recipes,
    release,
    rules,
    sbatch,
    sites,
    ssh,
)
from sluice.cli.hosts import commands as host
from sluice.cli.lab import commands as lab
from sluice.cli.simulating import plan, sim
from sluice.core.errors import SluiceError

app = typer.Typer(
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
app.command()(plan.plan)
app.command("import")(recipes.import_)
app.command()(doctor.doctor)
app.command()(profile.profile)
app.command()(ssh.ssh)
app.command()(attach.attach)
app.command()(sbatch.explain)
app.command()(sbatch.convert)
app.command()(release.release)
app.command()(daemons.manager)
app.command()(daemons.vkubelet)


@app.command()
def version() -> None:
    """Print Sluice's version."""
    print(importlib.metadata.version("cluster-api-provider-sluice"))


def main() -> None:
    try:
        app(prog_name="sluice")
    except SluiceError as error:
        print(f"sluice: {error}", file=sys.stderr)
        sys.exit(1)
