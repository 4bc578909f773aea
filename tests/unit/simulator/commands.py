"""Runs `sluice sim` in this process, and names the shipped examples."""

import typer.testing

from sluice.cli import main
from tests.support import ROOT

EXAMPLES = ROOT / "examples/simulator"
CONTINUUM = EXAMPLES / "continuum.yaml"


def sluice_sim(*words):
    done = typer.testing.CliRunner().invoke(
        main.app, ["sim", *map(str, words)], catch_exceptions=False
    )
    assert done.exit_code == 0, done.output
    return done.stdout
