"""The Slurm accounts that a user may charge, as the site's accounting has them."""

from __future__ import annotations

from typing import NamedTuple

FIELDS = ("Account", "Partition", "QOS", "MaxSubmit", "MaxJobs", "GrpSubmit", "GrpJobs")
# Since Slurm 23.11.
LINEAGE = "Lineage"


class Association(NamedTuple):
    account: str
    # Empty means any.
    partition: str = ""
    qos: frozenset[str] = frozenset()
    # It is allowed no job at all.
    barred: bool = False
    # The accounts above it, where Slurm tells.
    parents: frozenset[str] = frozenset()


def parse(text: str) -> list[Association]:
    """What sacctmgr prints for the FIELDS, with or without the LINEAGE after them."""
    found = []
    for row in (line.split("|") for line in text.splitlines()):
        if len(row) >= len(FIELDS) and row[0]:
            account, partition, qos, *limits = row[: len(FIELDS)]
            path = "".join(row[len(FIELDS) :]).partition("/0-")[0]
            parents = frozenset(["root", *filter(None, path.split("/"))])
            qualities = frozenset(filter(None, qos.split(",")))
            found.append(Association(account, partition, qualities, "0" in limits, parents))
    return found
