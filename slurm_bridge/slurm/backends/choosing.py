"""Makes the back end that the admin has chosen."""

from __future__ import annotations

from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm.backends.commands import Commands
from slurm_bridge.slurm.backends.library import Library
from slurm_bridge.slurm.backends.rest import Rest
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.interface import Slurm


def backend(
    budget: Budget, name: str = wellknown.AUTO, url: str = "", token_file: str = ""
) -> Slurm:
    """It asks Slurm nothing, so a bridge can start while Slurm is down."""
    name = name.capitalize()
    if name in (wellknown.AUTO, wellknown.PYSLURM):
        return Library(budget, automatic=name == wellknown.AUTO)
    if name == wellknown.REST:
        return Rest(budget, url, token_file)
    if name == wellknown.COMMANDS:
        return Commands(budget)
    raise ValueError(f"There is no back end {name!r}. Give Auto, Commands, Pyslurm or Rest.")
