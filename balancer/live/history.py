"""Keeps the history of demand in a Balancer's status, where it outlives the manager."""

import dataclasses
from collections.abc import Mapping

from balancer.model import History
from sluice.core.resources.balancers import Balancer, GroupHistory


def read(balancer: Balancer) -> dict[str, History]:
    stored = balancer.status.history or ()
    return {i.name: History(i.at, tuple(i.recent), tuple(i.daily), i.first) for i in stored}


def write(balancer: Balancer, latest: Mapping[str, History]) -> None:
    """A group that is left alone for a while keeps what it had."""
    known = {**read(balancer), **latest}
    balancer.status.history = [
        GroupHistory(name=terms.name, **dataclasses.asdict(past))
        for terms in balancer.spec.groups
        if (past := known.get(terms.name))
    ] or None
