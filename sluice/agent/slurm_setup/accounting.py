"""Prepares a controller for slurmdbd, and for its database if that is to be here."""

from __future__ import annotations

import pathlib
import shutil

from sluice.agent.slurm_setup import accounts, units
from sluice.agent.slurm_setup.orders import Order, run

_AS_SLURM = ("runuser", "-u", "slurm", "--")


def use_external_database() -> None:
    run("systemctl", "disable", "--quiet", "sluice-mariadb")
    units.enable("slurmdbd")


def use_own_database(order: Order) -> None:
    folder = pathlib.Path(order.state, "mariadb")
    if not folder.is_dir():
        _create(folder)
    units.enable("slurmdbd", "sluice-mariadb")
    units.start("sluice-mariadb")
    # slurmdbd would create it, but with some client libraries then fails on that connection.
    run(
        *(*_AS_SLURM, "mariadb", "--no-defaults", "--socket=/run/sluice-mariadb/socket"),
        "--execute=CREATE DATABASE IF NOT EXISTS slurm_acct_db",
    )


def _create(folder: pathlib.Path) -> None:
    draft = folder.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    accounts.give(draft, "slurm")
    run(
        *(*_AS_SLURM, "mariadb-install-db", "--no-defaults", f"--datadir={draft}"),
        *("--skip-test-db", "--skip-name-resolve", "--auth-root-authentication-method=socket"),
        "--auth-root-socket-user=slurm",
        timeout=900,
    )
    draft.rename(folder)
