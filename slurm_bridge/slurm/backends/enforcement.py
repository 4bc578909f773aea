"""Finds what a site enforces in its commands, which pyslurm would go around."""

from __future__ import annotations

import contextlib
import glob
import os
import pathlib
import re
import shutil
from collections.abc import Iterator, Mapping

# Slurm's own program calls this function. A wrapper runs that program instead.
_CALLS = {
    "sbatch": b"slurm_submit_batch_job",
    "scancel": b"slurm_kill_job",
    "squeue": b"slurm_load_job",
}
_USUAL_FILES = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")
_MAX_DEPTH = 8


def find(settings: Mapping[str, str]) -> str:
    """In words. It is empty only where there is surely nothing."""
    try:
        for name in _CALLS:
            if not _is_slurms_own(name):
                return f"the site wraps {name}"
        return _plugin(settings)
    except OSError as error:
        return f"{error.filename} cannot be checked for the site's rules"


def is_wrapped(command: str) -> bool:
    with contextlib.suppress(OSError):
        return not _is_slurms_own(command)
    return False


def _is_slurms_own(command: str) -> bool:
    program = pathlib.Path(shutil.which(command) or command).read_bytes()
    return program.startswith(b"\x7fELF") and _CALLS[command] in program


def _plugin(settings: Mapping[str, str]) -> str:
    """The commands obey this machine's slurm.conf, which need not be the controller's."""
    files = [os.environ["SLURM_CONF"]] if "SLURM_CONF" in os.environ else _USUAL_FILES
    path = next(filter(pathlib.Path.exists, map(pathlib.Path, files)), pathlib.Path(files[0]))
    pairs = (pair for line in _lines(path) for pair in re.findall(r'(\w+)\s*=\s*"?([^\s"]*)', line))
    local = {name.lower(): value for name, value in pairs}
    if local.get("clifilterplugins") or settings.get("CliFilterPlugins"):
        return "the site has a cli_filter plugin"
    stack = path.parent / (local.get("plugstackconfig") or "plugstack.conf")
    return "the site has SPANK plugins" if stack.exists() and any(_lines(stack)) else ""


def _lines(path: pathlib.Path, depth: int = 0) -> Iterator[str]:
    """Those that say something, with included files in their place."""
    if depth > _MAX_DEPTH:
        raise OSError(0, "Too many includes", str(path))
    for line in path.read_text("utf-8-sig", "replace").splitlines():
        words = line.partition("#")[0].split()
        if len(words) == 2 and words[0].lower() == "include":
            pattern = str(path.parent / words[1])
            for name in glob.glob(pattern) if "*" in pattern else [pattern]:  # noqa: PTH207
                yield from _lines(pathlib.Path(name), depth + 1)
        elif words:
            yield " ".join(words)
