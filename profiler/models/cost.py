"""What a cloud would charge for a machine, and which of five tiers a price is in."""

from __future__ import annotations

import bisect

from profiler.models import coefficients
from profiler.models.watts import Estimate

TIERS = ("very-low", "low", "medium", "high", "very-high")


def price(threads: float, memory_gib: float, gpus: float, gpu_memory_gib: float | None) -> Estimate:
    """In USD an hour. A GPU's memory stands for its class; without it, a typical one is priced."""
    if gpu_memory_gib is None:
        gpu_memory_gib = gpus * coefficients.TYPICAL_GPU_GIB
    rates = coefficients.PRICE
    total = (
        rates["thread"] * threads + rates["GiB"] * memory_gib + rates["GPU GiB"] * gpu_memory_gib
    )
    low, high = coefficients.PRICE_BAND["with GPUs" if gpus else "without GPUs"]
    return Estimate(total, total * low, total * high)


def tier(hourly_price: float) -> str:
    return TIERS[bisect.bisect(coefficients.TIER_BOUNDS, hourly_price)]
