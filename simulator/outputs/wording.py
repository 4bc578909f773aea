"""How figures are shown to people, in the terminal and in the report."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from simulator.outputs import records, unplaced

Variant = Mapping[str, Any]
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
_MOST_PREFACED = 8


def duration(seconds: float) -> str:
    return in_one_unit([seconds])(seconds)


def in_one_unit(row: Iterable[float], largest: str = "d") -> Callable[[float], str]:
    """Shows seconds in the unit of a row's longest, or in a smaller one if others would vanish."""
    values = [value for value in row if value >= 1] or [0]
    units = _UNITS[[name for name, _ in _UNITS].index(largest) :]
    suited = (
        (unit, size)
        for (unit, size), (_, smaller) in itertools.pairwise(units)
        if max(values) >= 2 * size and (min(values) >= size / 10 or max(values) >= 5000 * smaller)
    )
    unit, size = next(suited, _UNITS[-1])
    return lambda seconds: f"{seconds / size:,.1f} {unit}"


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
    "mean_wait_of_placed_s": ("Mean wait of the work that ran", duration),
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


def rows(variants: Sequence[Variant]) -> dict[str, tuple[str, list[str]]]:
    """By figure, its label and each variant's value. Those that are all zero are left out."""
    found, means = {}, [variant["mean"] for variant in variants]
    partial = [bool(mean.get("unplaced") or mean.get("blocked")) for mean in means]
    for name, (label, show) in _FIGURES.items():
        if name == "mean_wait_of_placed_s":
            if not any(partial) or not all(name in mean for mean in means):
                continue
        elif name != "mean_wait_s" and not any(mean.get(name) for mean in means):
            continue
        pairs = [(v["mean"].get(name, 0), v["ci95"].get(name)) for v in variants]
        show = in_one_unit(mean for mean, _ in pairs) if show is duration else show
        cells = [show(mean) + (f" ± {show(half)}" if half else "") for mean, half in pairs]
        if name == "mean_wait_s":
            cells = ["> " * some + cell for some, cell in zip(partial, cells, strict=True)]
        found[name] = (label, cells)
    return found


def preface(variants: Sequence[Variant]) -> list[str]:
    """What never ran, which a reader must know before any figure."""
    said: dict[str, list[str]] = {}
    for variant in variants:
        own = unplaced.sentences(variant["never_ran"])
        for sentence in own + unplaced.left_out(variant["skipped_because"]):
            said.setdefault(sentence, []).append(title(variant["settings"]))
    lines = [
        sentence if len(titles) == len(variants) else f"With {_some(titles)}, {sentence}"
        for sentence, titles in said.items()
    ]
    if len(variants) > 1 and len(lines) > _MOST_PREFACED:
        lines[_MOST_PREFACED:] = ["There are more such cases. `-o json` lists them all."]
    if any(variant["never_ran"] for variant in variants):
        lines.append("Work that never ran counts as waiting at least until the run ends.")
    if len({variant["mean"]["skipped"] for variant in variants}) > 1:
        lines.append("The variants leave out different work, so their means cannot be compared.")
    return lines


def beside_the_record(variants: Sequence[Variant]) -> list[list[str]]:
    """A table of mean waits, recorded and simulated, by side and partition. It may be empty."""
    means = [variant["mean"] for variant in variants]
    queues = {"": "All"} | {"slurm.": "Slurm", "kubernetes.": "Kubernetes"}
    for name in means[0]:
        if name.startswith("partitions.") and name.endswith(".mean_bounded_slowdown"):
            prefix = name.removesuffix("mean_bounded_slowdown")
            queues[prefix] = f"Partition {prefix[len('partitions.') : -1] or '(none)'}"
    table = []
    for prefix, label in queues.items():
        known = [mean for mean in means if f"{prefix}recorded.jobs" in mean]
        if not known and not prefix.startswith("partitions."):
            continue
        figures = prefix + "recorded." * bool(known)
        simulated = figures + ("simulated_mean_wait_s" if known else "mean_wait_of_placed_s")
        first = max(known or means[:1], key=lambda mean: mean[f"{figures}jobs"])
        waits = [first.get(f"{prefix}recorded.mean_wait_s"), *(m.get(simulated) for m in means)]
        show = in_one_unit(filter(None, waits))
        cells = ("-" if wait is None else show(wait) for wait in waits)
        table.append([label, _count(first[f"{figures}jobs"]), *cells])
    titles = [title(v["settings"]) for v in variants] if len(variants) > 1 else ["Simulated"]
    return table and [["Mean wait", "Jobs", "Recorded", *titles], *table]


def caution(variants: Sequence[Variant]) -> list[str]:
    """For one run that is kinder than the record. Several differ from it on purpose."""
    mean = variants[0]["mean"]
    recorded, simulated = (mean.get(f"recorded.{n}mean_wait_s", 0) for n in ("", "simulated_"))
    if len(variants) > 1 or simulated >= recorded or records.agree(simulated, recorded):
        return []
    return [
        f"Simulated waits are {1 - simulated / recorded:.0%} shorter than the recorded ones. If "
        "this is the pool that made the record, do not size it by them: `sluice capacity` corrects "
        "for the gap."
    ]


def _some(titles: list[str]) -> str:
    return "; ".join(titles[:3]) + (f" and {len(titles) - 3:,} more" if len(titles) > 3 else "")
