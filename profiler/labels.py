"""The coarse words that schedulers select by, and the exact values that go beside them.

Each word is simply true of a machine, and levels are cumulative. So one label means the same on a
kubelet's Node, on a partition's Node and as a Slurm feature.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from profiler import anomalies, values
from profiler.models import cost
from profiler.values import Json

PREFIX = "profile.sluice.dev/"
# By value: the word, its levels, and how far below one a value may sink before losing it.
LADDERS = {
    "gflops": ("gflops", (10, 30, 100, 300, 1000, 3000, 10000), 0.2),
    "efficiency": ("gflop-per-joule", (1, 3, 10, 30), 0.2),
    "trust": ("trust", (50, 70, 90), 0.1),
    "linkSpeed": ("gbits", (10, 25, 100, 400), 0.0),
}
_WORD = re.compile(r"[a-z][-a-z0-9]{0,61}[a-z0-9]")
_VECTORS = {"avx2": "avx2", "avx512f": "avx512", "amx_tile": "amx", "sve": "sve"}
_COUNTED = {"gpus": "gpu", "tpus": "tpu", "fpgas": "fpga"}
# A host must not coin words: it could pass for cheap, or flood Slurm with features.
_GPU_VENDORS = ("nvidia", "amd", "intel")
_CONFIDENTIAL = ("sev", "sev-snp", "sgx", "tdx")


def words(profile: Json) -> list[str]:
    """The profile's own labels are those that it had before."""
    found = {*_possessions(profile["values"]), *_levels(profile)}
    # Some come from the host, and they go on to Slurm's commands.
    return sorted(filter(_WORD.fullmatch, found))


def _possessions(known: values.Values) -> Iterator[str]:
    def listed(name: str) -> list[Any]:
        return values.get(known, name) or []

    yield from (word for flag, word in _VECTORS.items() if flag in listed("vectorExtensions"))
    yield from (word for name, word in _COUNTED.items() if values.get(known, name))
    vendors = [card["vendor"] for card in listed("gpuDevices")]
    yield from (f"gpu-{vendor}" for vendor in _GPU_VENDORS if vendor in vendors)
    yield from ("nvme" for disk in listed("disks") if disk["kind"] == "nvme")
    yield from ("rdma" for port in listed("rdma") if port["state"] == "up")
    yield from (word for word in _CONFIDENTIAL if word in listed("confidentialComputing"))
    if (values.get(known, "numaNodes") or 0) > 1:
        yield "numa"
    if tier := values.get(known, "costTier"):
        yield from (f"cost-max-{limit}" for limit in cost.TIERS[cost.TIERS.index(tier) : -1])
    if group := values.get(known, "networkGroup"):
        yield f"net-{group}"


def _levels(profile: Json) -> Iterator[str]:
    for name, (word, levels, slack) in LADDERS.items():
        amount = _steady(profile, name)
        for level in levels:
            label = f"{word}-min-{level}"
            needed = level * (1 - slack) if label in profile["labels"] else level
            if amount is not None and amount >= needed:
                yield label


def _steady(profile: Json, name: str) -> float | None:
    amount = anomalies.steady(profile, name)
    # The score would jump in the second round, when its largest part is first known.
    if name == "trust" and values.get(profile["values"], "reboots") is None:
        return None
    if name == "efficiency" and amount:
        # It is as noisy as the last benchmark, so it is steadied by the same factor.
        latest = values.get(profile["values"], "gflops")
        return float(amount * (anomalies.steady(profile, "gflops") or latest) / latest)
    return amount


def safe_word(text: str) -> str:
    """A name that can end a label and a feature."""
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40].rstrip("-")
    digest = hashlib.sha256(text.encode()).hexdigest()[:6]
    return plain if plain == text else f"{plain}-{digest}".lstrip("-")


def of_node(profile: Json) -> dict[str, str]:
    return {PREFIX + word: "true" for word in profile.get("labels", ())}


def exact(profile: Json) -> dict[str, str]:
    """As annotations. Lists of devices, and the draw of the moment, are left out."""
    found = {}
    for name, item in profile.get("values", {}).items():
        value = item.get("value")
        if value is not None and not isinstance(value, list) and name not in ("watts", "gpuWatts"):
            found[PREFIX + name] = with_unit(item)
    if verdicts := profile.get("anomalies"):
        found[f"{PREFIX}anomalies"] = "; ".join(sorted(verdicts.values()))
    return found


def with_unit(item: Json) -> str:
    unit = item.get("unit", values.COUNT)
    return display(item["value"]) + ("" if unit == values.COUNT else f" {unit}")


def display(value: object) -> str:
    if isinstance(value, Mapping):
        return " ".join(f"{key}={display(item)}" for key, item in sorted(value.items(), key=_rank))
    if isinstance(value, Sequence) and not isinstance(value, str):
        nested = any(isinstance(item, Mapping) for item in value)
        return ("\n" if nested else " ").join(map(display, value)) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _rank(field: tuple[str, object]) -> tuple[bool, str]:
    return field[0] not in ("name", "model"), field[0]


def changes(metadata: Json, profile: Json, extra: Mapping[str, str] | None = None) -> Json:
    """The merge patch that gives a Node's metadata this profile. `extra` are annotations."""
    patch, notes = {}, {**exact(profile), **(extra or {})}
    for field, wanted in (("labels", of_node(profile)), ("annotations", notes)):
        had = {k: v for k, v in metadata.get(field, {}).items() if k.startswith(PREFIX)}
        differing = {key: wanted.get(key) for key in {*had, *wanted}}
        if changed := {key: text for key, text in differing.items() if text != had.get(key)}:
            patch[field] = changed
    return patch
