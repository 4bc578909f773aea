"""Reads a Balancer's manifest, which no API server has checked."""

import collections
import dataclasses
from typing import NamedTuple

import pydantic

from balancer.live import observing
from balancer.model import Side, Snapshot
from balancer.rules import facts
from sluice.core.errors import SluiceError
from sluice.core.resources.balancers import BalancerSpec
from sluice.core.resources.kinds import Json
from sluice.moves import snapshots
from vkubelet.mapping import manifests, outlines

MAX_BYTES = manifests.MAX_BYTES


class Manifest(NamedTuple):
    spec: BalancerSpec
    sides: dict[str, Side]
    """Of the groups whose side the file shows, by their MachineDeployments or the status."""


def read(data: bytes) -> Manifest:
    bodies = manifests.documents(data)
    found = [body for body in bodies if body["kind"] == "Balancer"]
    if len(found) != 1:
        raise SluiceError(f"{len(found)} objects have `kind: Balancer`. Give a file with one.")
    fields = found[0].get("spec", {})
    if isinstance(fields, dict):
        # Each Balancer that was saved from a cluster with the first CRD has this.
        fields.pop("simulate", None)
    try:
        # A misspelt field would otherwise be simulated as its default.
        spec = BalancerSpec.model_validate(fields, extra="forbid")
    except pydantic.ValidationError as error:
        problem = outlines.describe(error)
        raise SluiceError(f"spec.{problem} See kubectl explain balancer.") from None
    (name, count), *_ = collections.Counter(group.name for group in spec.groups).most_common()
    if count > 1:
        raise SluiceError(f"Group {name} is there twice. Remove one.")
    for group in spec.groups:
        if group.min > group.max:
            raise SluiceError(f"The min of {group.name} is above its max. Lower it.")
    facts.zone(spec.time_zone)
    try:
        return Manifest(spec, _sides(found[0], bodies))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"The status or a MachineDeployment has a missing or wrong field ({error})."
        raise SluiceError(f"{cause} Correct it, or remove it.") from None


def _sides(balancer: Json, bodies: list[Json]) -> dict[str, Side]:
    sides = {g["name"]: Side(g["side"]) for g in balancer.get("status", {}).get("groups", [])}
    for body in bodies:
        if body["kind"] == "MachineDeployment":
            slurm = snapshots.is_slurm(body["spec"]["template"]["spec"])
            sides[body["metadata"]["name"]] = Side.SLURM if slurm else Side.KUBERNETES
    return sides


def imposed(spec: BalancerSpec, snapshot: Snapshot) -> Snapshot:
    """The same pool under other terms."""
    known, groups = {group.name: group for group in snapshot.groups}, []
    for terms in spec.groups:
        if terms.name not in known:
            raise SluiceError(f"The snapshot has no group {terms.name}. It has {', '.join(known)}.")
        group = known[terms.name]
        groups.append(observing.group_from(terms, group.side, group.offers, group.unfilled))
    policy = observing.policy_of(spec)
    return dataclasses.replace(snapshot, groups=groups, policy=policy, time_zone=spec.time_zone)
