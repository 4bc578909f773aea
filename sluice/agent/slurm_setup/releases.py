"""Which releases of Slurm work together."""

from __future__ import annotations

import re
from typing import NamedTuple

from sluice.agent.slurm_setup.orders import Order, Refusal


class Release(NamedTuple):
    year: int
    month: int

    def __str__(self) -> str:
        return f"{self.year}.{self.month:02}"


_OLDEST = Release(22, 5)
_IRREGULAR = (_OLDEST, Release(23, 2), Release(23, 11))
_FIRST_WITH_THREE = Release(24, 11)


def parse(text: str) -> Release | None:
    found = re.search(r"(?<![\d.])(\d\d)\.(\d\d?)\.\d", text)
    return Release(int(found[1]), int(found[2])) if found else None


def check(own: Release, order: Order) -> None:
    has = f"This machine's Slurm is {own}"
    choose = "or name another installation in slurmPrefix"
    if own < _OLDEST:
        raise Refusal(f"{has}, which has no dynamic nodes. Install {_OLDEST} or later, {choose}.")
    serving = parse(order.version or "")
    if serving is None:
        return
    newer, older = (own, serving) if order.is_controller else (serving, own)
    if newer < older:
        rule = "a controller cannot go back" if order.is_controller else "no node may be newer"
    elif _number(newer) - _number(older) > (3 if newer >= _FIRST_WITH_THREE else 2):
        rule = "they are too many releases apart"
    else:
        return
    raise Refusal(f"{has}, the controller's is {serving}, and {rule}. Install {serving}, {choose}.")


def _number(release: Release) -> int:
    """Since 24.05 there are two releases a year."""
    if release in _IRREGULAR:
        return _IRREGULAR.index(release)
    return len(_IRREGULAR) + 2 * (release.year - 24) + (release.month > 6)
