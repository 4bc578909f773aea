"""The distributions of the HYPER-AI simulator's settings."""

from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic

from simulator.model import MAX_AMOUNT, Array

Amount = Annotated[float, pydantic.Field(ge=0, le=MAX_AMOUNT)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]
_NEEDED = {
    "fixed": ("value",),
    "normal": ("mean", "stdev"),
    "poisson": ("mean",),
    "exponential": ("mean",),
    "uniform": ("min", "max"),
    "pareto": ("alpha", "min"),
}
_PROBES, _FEWEST_HITS = 4000, 40


class Distribution(pydantic.BaseModel, extra="forbid", frozen=True):
    """Draws outside min and max are drawn again. The rest are rounded to `round` decimals."""

    type: Literal["fixed", "normal", "poisson", "exponential", "uniform", "pareto"]
    value: Amount = 0
    mean: Amount = 0
    stdev: Amount = 0
    alpha: Annotated[float, pydantic.Field(gt=0, le=1000)] = 1
    min: Amount = 0
    max: Amount = MAX_AMOUNT
    round: Annotated[int, pydantic.Field(ge=-9, le=9)] = 0
    request_prob: Share = 1
    max_over_perc: Annotated[float, pydantic.Field(ge=0, le=100)] = 0
    min_util: Share = 0
    task_intensity: Share = 0.5

    @pydantic.model_validator(mode="before")
    @classmethod
    def _accept_a_number(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return given | {"type": str(given["type"]).lower()} if "type" in given else given
        return {"type": "fixed", "value": given}

    @pydantic.model_validator(mode="after")
    def _refuse_the_impossible(self) -> Self:
        if missing := [name for name in _NEEDED[self.type] if name not in self.model_fields_set]:
            raise ValueError(f"a {self.type} distribution needs {' and '.join(missing)}")
        if self.type == "fixed":
            return self
        if self.min > self.max or (self.type == "pareto" and not self.min):
            raise ValueError("min must be at most max, and for pareto above 0")
        if len(self._attempt(np.random.default_rng(0), _PROBES)) < _FEWEST_HITS:
            raise ValueError("under 1% of its draws are between min and max; widen them")
        return self

    def ignores(self, part: str) -> bool:
        """Whether a parameter is only for other types."""
        unused = {name for names in _NEEDED.values() for name in names} - {*_NEEDED[self.type]}
        return part in (unused if self.type == "fixed" else unused - {"min", "max"})

    def draw(self, random: np.random.Generator, count: int) -> Array:
        drawn = np.full(count, self.value, float)
        filled = count if self.type == "fixed" else 0
        while filled < count:
            more = self._attempt(random, max(count - filled, 64))[: count - filled]
            drawn[filled : filled + len(more)] = np.round(more, self.round)
            filled += len(more)
        if self.request_prob < 1:
            drawn[random.random(count) >= self.request_prob] = 0
        return drawn

    def _attempt(self, random: np.random.Generator, count: int) -> Array:
        drawn: Array
        if self.type == "normal":
            drawn = random.normal(self.mean, self.stdev, count)
        elif self.type == "poisson":
            drawn = random.poisson(self.mean, count)
        elif self.type == "exponential":
            drawn = random.exponential(self.mean, count)
        elif self.type == "uniform":
            drawn = random.uniform(self.min, self.max, count)
        else:
            drawn = self.min * (1 + np.minimum(random.pareto(self.alpha, count), 1e100))
        within: Array = drawn[(drawn >= self.min) & (drawn <= self.max)]
        return within
