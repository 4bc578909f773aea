"""The options of a job that has a task for each pod of a gang."""

from __future__ import annotations

from collections.abc import Mapping

from slurm_bridge.slurm.sbatch import checks
from slurm_bridge.slurm.sbatch.checks import BadOption


def pods_per_node(options: Mapping[str, str], size: int) -> int:
    each = int(options.get("ntasks-per-node", 1))
    if size % each:
        advice = f"Make it a divisor of {size}, or change the number of pods."
        raise BadOption(f"--ntasks-per-node={each} cannot share out {size} pods evenly. {advice}")
    if int(options.get("ntasks", size)) != size or "ntasks-per-gpu" in options:
        advice = "Remove --ntasks and --ntasks-per-gpu, and use --ntasks-per-node."
        raise BadOption(f"Each of the gang's {size} pods is one task. {advice}")
    return each


def complete(usual: Mapping[str, str], asked: Mapping[str, str], size: int) -> checks.Options:
    options = checks.complete(usual, asked)
    each = pods_per_node(asked, size)
    if "nodes" in asked and each != size:
        raise BadOption("A gang's pods decide its nodes. Remove --nodes, or set --ntasks-per-node.")
    return options | {"nodes": str(size // each), "ntasks": str(size), "ntasks-per-node": str(each)}
