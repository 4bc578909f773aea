"""A Host's profile, and what a machine may require of it. docs/profiles.md lists the values."""

import statistics
from typing import Annotated, Any, Literal, get_args

import pydantic
from pydantic import Field

from sluice.core.resources import base

CostTier = Literal["very-low", "low", "medium", "high", "very-high"]
COST_TIERS: tuple[CostTier, ...] = get_args(CostTier)

_Anything = Annotated[Any, pydantic.WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})]


class Value(base.Model):
    value: _Anything = None
    """A number, a text or a list. It is absent if the origin is Unknown."""
    unit: str | None = None
    """The unit of a number."""
    origin: Literal["Measured", "LookedUp", "Estimated", "Unknown"]
    """How it was come by."""
    time: base.Time
    """When it was found. A round that finds the same again leaves this alone."""
    note: str | None = None
    """The method, or why the value is unknown."""
    low: float | None = None
    """The lower end of an estimate's error band."""
    high: float | None = None
    """The upper end of that band."""
    stale: str | None = None
    """Why the last attempt failed, so that this is an earlier value."""


class Series(base.Model):
    usual: list[float] = Field(default_factory=list)
    """Past samples that were not low, oldest first."""
    recent: list[float] = Field(default_factory=list)
    """The last few samples, low or not."""


class Incident(base.Model):
    kind: Literal["reboots", "restarts", "oomKills", "nodeFailures"]
    """What happened."""
    time: base.Time
    """When it was noticed."""
    count: int
    """How often."""


class History(base.Model):
    series: dict[str, Series] = Field(default_factory=dict)
    """Samples of the values that are watched for anomalies."""
    incidents: list[Incident] = Field(default_factory=list)
    """What has counted against stability in the last seven days."""
    marks: dict[str, str] = Field(default_factory=dict)
    """The counters as the last round saw them."""


class Profile(base.Model):
    version: int = 1
    """The version of this format."""
    values: dict[str, Value] = Field(default_factory=dict)
    """All that is known, by name."""
    labels: list[str] = Field(default_factory=list)
    """The coarse words that become Node labels and Slurm features."""
    anomalies: dict[str, str] = Field(default_factory=dict)
    """By value: how it has fallen away from its history, or from like Hosts."""
    drained: bool | None = None
    """The Host is given no new work, because of those anomalies."""
    failure: str | None = None
    """Why the last round could not be made."""
    history: History = Field(default_factory=History)
    """What the next round compares with."""

    def number(self, name: str) -> float | None:
        """None if unknown. Those that size a machine are:

        cores, threads, gpus; memory and gpuMemory (MiB); gflops and gpuGflops (GFLOP/s);
        idleWatts, fullWatts and gpuFullWatts (W); price (USD/h); bandwidth and linkSpeed (Gbit/s).
        """
        found = self.values[name].value if name in self.values else None
        return found if isinstance(found, int | float) else None

    def text(self, name: str) -> str | None:
        found = self.values[name].value if name in self.values else None
        return found if isinstance(found, str) else None

    def steady(self, name: str) -> float | None:
        """The median of the last few samples, which one noisy round cannot move."""
        series = self.history.series.get(name)
        return statistics.median(series.recent) if series and series.recent else self.number(name)

    @property
    def cost_tier(self) -> CostTier | None:
        return next((tier for tier in COST_TIERS if tier == self.text("costTier")), None)


class Requirements(base.Model):
    min_cores: Annotated[int, Field(ge=1)] | None = None
    """The fewest physical cores."""
    min_memory_mib: Annotated[int, Field(ge=1)] | None = Field(default=None, alias="minMemoryMiB")
    """The least memory."""
    min_gpus: Annotated[int, Field(ge=1)] | None = Field(default=None, alias="minGPUs")
    """The fewest GPUs."""
    min_gflops: Annotated[float, Field(ge=0)] | None = Field(default=None, alias="minGFLOPS")
    """The least speed of the processors, in double precision."""
    min_trust: Annotated[int, Field(ge=0, le=100)] | None = None
    """The lowest trust score."""
    max_cost: CostTier | None = None
    """The dearest cost tier."""
    labels: list[Annotated[str, Field(max_length=63)]] | None = Field(default=None, max_length=32)
    """Words that the profile's labels must have, such as rdma or avx512."""

    def shortfall(self, profile: Profile | None) -> str | None:
        """The first requirement that is not met. What is unknown meets none."""
        known = profile or Profile()
        minimums = {
            "cores": self.min_cores,
            "memory": self.min_memory_mib,
            "gpus": self.min_gpus,
            "gflops": self.min_gflops,
            "trust": self.min_trust,
        }
        for name, least in minimums.items():
            amount = known.steady(name)
            if least and (amount is None or amount < least):
                return f"{name} is {'unknown' if amount is None else f'under {least:.10g}'}"
        tier = known.cost_tier
        if self.max_cost and tier not in COST_TIERS[: COST_TIERS.index(self.max_cost) + 1]:
            return f"cost is {tier or 'unknown'}"
        missing = [word for word in self.labels or () if word not in known.labels]
        return f"the label {missing[0]} is missing" if missing else None
