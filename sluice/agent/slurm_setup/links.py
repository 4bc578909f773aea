"""Puts the chosen Slurm and Python where the bridge, jobs and users look for them."""

from __future__ import annotations

import pathlib
import shutil
import sys

from sluice.agent import system
from sluice.agent.slurm_setup import installations, paths, undoing

_LOCAL = pathlib.Path("/usr/local")


def make(slurm: installations.Installation) -> None:
    """Jobs get the bridge's PATH, so its folders must lead to the right programs everywhere."""
    names = (*installations.COMMANDS, *installations.DAEMONS)
    programs = list(filter(None, map(slurm.program, names)))
    # For users: a command that comes by SSH, or from another machine's job, reads no profile.
    for folder in () if slurm.is_packaged else ("bin", "sbin"):
        if not system.is_shared(str(_LOCAL / folder)):
            inside = [item.name for item in programs if item.parent.name == folder]
            undoing.link(slurm.prefix / folder, _LOCAL / folder, inside)
    _link(pathlib.Path(paths.SLURM_PREFIX), slurm.prefix)
    _link(pathlib.Path(paths.COMMANDS, "python3"), pathlib.Path(sys.executable))
    for program in filter(_is_hidden, programs):
        _link(pathlib.Path(paths.COMMANDS, program.name), program)


def _is_hidden(program: pathlib.Path) -> bool:
    """By another Slurm's. A script is a site's wrapper, whose rules hold for pods too."""
    first = shutil.which(program.name, path=paths.SYSTEM_PATH)
    if first is None or program.samefile(first):
        return False
    return pathlib.Path(first).read_bytes().startswith(b"\x7fELF")


def _link(path: pathlib.Path, target: pathlib.Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)
