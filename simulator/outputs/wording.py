"""How figures are shown to people, in the terminal and in the report."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s"


def _count(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or not value % 1 else f"{value:.3g}"


_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "jobs": ("Jobs", _count),
    "skipped": ("Left out of the trace", _count),
    "unplaced": ("Never placed", _count),
    "blocked": ("Blocked by a parent", _count),
    "failed": ("Failed with their hosts", _count),
    "running": ("Still running", _count),
    "mean_wait_s": ("Mean wait", duration),
    "slurm.mean_wait_s": ("Mean wait in Slurm", duration),
    "kubernetes.mean_wait_s": ("Mean wait in Kubernetes", duration),
    "wait_s.p95": ("95th percentile of wait", duration),
    "mean_bounded_slowdown": ("Mean bounded slowdown", "{:,.2f}".format),
    "makespan_s": ("Makespan", duration),
    "utilisation.cpu": ("CPU allocated", "{:.1%}".format),
    "utilisation.memory": ("Memory allocated", "{:.1%}".format),
    "utilisation.gpus": ("GPUs allocated", "{:.1%}".format),
    "gpu_allocation_at_end": ("GPUs allocated at the end", "{:.2%}".format),
    "balance.cluster": ("Balance across nodes", "{:.3f}".format),
    "balance.node": ("Balance within nodes", "{:.3f}".format),
    "mean_reward": ("Mean reward", "{:.4f}".format),
    "energy_kwh": ("Energy, kWh", _count),
    "cost": ("Cost of the pool", _count),
    "cost_of_work": ("Cost of the work", _count),
    "moves": ("Moves", _count),
    "host_failures": ("Host failures", _count),
    "interruptions": ("Interruptions", _count),
    "refused_actions": ("Refused host actions", _count),
}


def title(changes: Mapping[str, Any]) -> str:
    parts = (
        str(v) if key in ("scheduler_type", "balancer") else f"{key}={v}"
        for key, v in changes.items()
    )
    return ", ".join(parts)


def rows(variants: Sequence[Mapping[str, Any]]) -> dict[str, tuple[str, list[str]]]:
    """By figure, its label and each variant's value. Those that are all zero are left out."""
    found = {}
    for name, (label, show) in _FIGURES.items():
        if name == "mean_wait_s" or any(variant["mean"].get(name) for variant in variants):
            pairs = ((v["mean"].get(name, 0), v["ci95"].get(name)) for v in variants)
            cells = [show(mean) + (f" ± {show(half)}" if half else "") for mean, half in pairs]
            found[name] = (label, cells)
    return found
