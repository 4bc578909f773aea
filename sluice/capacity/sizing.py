"""Searches for the fewest nodes that meet the target waits."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from simulator.model import Side
from sluice.capacity.pools import SIDES, Catalogue, Group, Pool

# A large group is sized to within this share, upwards. Waits are too noisy for a finer answer.
_RESOLUTION = 0.005


class Verdict(NamedTuple):
    excess: Mapping[Side, float]
    """Each side's mean wait over its target. Infinite if some of its work finds no room."""
    waiting: Mapping[Group, float]
    """The wait that more nodes of each group could remove."""


class Search:
    """`judge` simulates a pool, and remembers those that it has seen."""

    def __init__(self, catalogue: Catalogue, judge: Callable[[Pool], Verdict]) -> None:
        self._catalogue, self._judge = catalogue, judge

    def fixed(self) -> Pool | None:
        """Before a side gets new nodes, it gets those that the other can do without."""
        pool = self._catalogue.today
        excess = self._judge(pool).excess
        for giver, taker in (SIDES, SIDES[::-1]):
            if excess.get(giver, math.inf) <= 1 < excess.get(taker, 0):
                for group in self._largest_first(pool, giver):
                    given = pool[group] - self._least(pool, group, 0, giver)
                    pool = pool - Pool({group: given}) + Pool({Group(group.kind, taker): given})
        return self._fewest(pool)

    def balanced(self, fixed: Pool) -> Pool | None:
        """What a fixed split has to buy is the first guess, as a Balancer's runs cost most."""
        catalogue = self._catalogue
        if self._excess(pool := catalogue.today) > 1:
            for kind, group in {group.kind: group for group in catalogue.scales}.items():
                pool = pool + Pool({group: max(catalogue.bought(fixed, kind), 0)})
        return self._fewest(pool)

    def _fewest(self, start: Pool) -> Pool | None:
        """No node is given up while another is bought, since a site keeps what it has."""
        if (grown := self._grown(start)) is None:
            return None
        pool, waiting = grown, self._judge(start).waiting
        for group in sorted(grown, key=lambda group: waiting.get(group, 0) / grown[group]):
            if (bought := min(self._catalogue.bought(pool, group.kind), pool[group])) > 0:
                least = self._least(pool, group, pool[group] - bought, from_floor=True)
                pool = _with(pool, group, least)
        if pool.total() == self._catalogue.today.total():
            for group in self._largest_first(pool):
                pool = _with(
                    pool, group, self._least(pool, group, int(pool.total() == pool[group]))
                )
        return pool

    def _grown(self, pool: Pool) -> Pool | None:
        """Adds to the group with the most waiting for each node, by more the further off it is."""
        scales, ample = self._catalogue.scales, self._catalogue.ample()
        while (excess := self._excess(pool)) > 1:
            verdict = self._judge(pool)
            sizes = {group: max(pool[group], scale, 1) for group, scale in scales.items()}
            short = [g for g in scales if pool[g] < ample[g] and verdict.waiting.get(g, 0) > 0]
            if not short:
                return None
            group = max(short, key=lambda group: verdict.waiting[group] / sizes[group])
            added = pool[group] - self._catalogue.today[group]
            step = max(sizes[group] * min(0.05 + 0.1 * math.log(excess), 0.3), added / 2)
            pool = _with(pool, group, min(pool[group] + math.ceil(step), ample[group]))
        return pool

    def _least(
        self,
        pool: Pool,
        group: Group,
        floor: int,
        side: Side | None = None,
        from_floor: bool = False,
    ) -> int:
        excess = functools.cache(lambda count: self._excess(_with(pool, group, count), side))
        return least(excess, floor, pool[group], from_floor=from_floor)

    def _excess(self, pool: Pool, side: Side | None = None) -> float:
        excess = self._judge(pool).excess
        return max(excess.values()) if side is None else excess[side]

    def _largest_first(self, pool: Pool, side: Side | None = None) -> list[Group]:
        return [group for group, _ in pool.most_common() if side in (None, group.side)]


def least(excess: Callable[[int], float], low: int, high: int, *, from_floor: bool = False) -> int:
    """The least count with an excess of at most one, which `high` has. Unless `from_floor`, steps
    grow downwards from there, since a pool that is far too small is slow to simulate."""
    good, bad, resolution = high, low - 1, max(int(high * _RESOLUTION), 1)
    step = high - low if from_floor else 1 + high // 16
    while good - bad > (resolution if bad >= low else 1):
        if bad < low:
            count, step = max(good - step, low), 2 * step
        else:
            # Waits fall about exponentially with the size of a pool.
            over, under = math.log(excess(bad)), -math.log(max(excess(good), 0.01))
            share = min(max(over / (over + under), 0.25), 0.75) if over < math.inf else 0.5
            count = min(max(math.ceil(bad + share * (good - bad)), bad + 1), good - 1)
        good, bad = (count, bad) if excess(count) <= 1 else (good, count)
    return good


def _with(pool: Pool, group: Group, count: int) -> Pool:
    return +Pool({**pool, group: count})
