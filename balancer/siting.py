"""Splits work that must stay within one site into a choice for each site."""

import collections
import dataclasses
import functools
from collections.abc import Sequence

from balancer.model import Host, Snapshot, Where, Work


class Siting:
    def __init__(self, hosts: Sequence[Host]) -> None:
        self._hosts = hosts
        # By the identity of a `where`, so that like work stays of one shape in each site.
        self._parts: dict[int, list[Where]] = {}

    def choices(self, work: Work) -> Sequence[Work]:
        """The work as confined to each site that it could run in, or else just the work."""
        if not work.one_site:
            return (work,)
        if id(work.where) not in self._parts:
            parts = (_within(work.where, names) for names in self._sites)
            self._parts[id(work.where)] = list(filter(None, parts))
        found = self._parts[id(work.where)]
        return [dataclasses.replace(work, where=part) for part in found] if found[1:] else (work,)

    @functools.cached_property
    def _sites(self) -> list[set[str]]:
        found = collections.defaultdict(set)
        for host in self._hosts:
            found[host.site].add(host.name)
        return list(found.values())


def split(snapshot: Snapshot) -> list[Work]:
    """The waiting work that has a choice of sites, and must make it."""
    siting = Siting(snapshot.hosts)
    return [work for work in snapshot.waiting if len(siting.choices(work)) > 1]


def _within(where: Where, names: set[str]) -> Where:
    return {group: part for group, hosts in where.items() if (part := hosts & names)}
