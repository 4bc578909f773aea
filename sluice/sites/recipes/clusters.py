"""The manifests of a Slurm cluster whose workers come and go."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

from sluice.core import names
from sluice.core.resources import kinds
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.bootstrap import SlurmConfigTemplate
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.infrastructure import SluiceCluster, SluiceMachineTemplate
from sluice.core.resources.kinds import Json, Kind
from sluice.core.resources.sites import Flavor, Site
from sluice.sites.recipes import model, places
from sluice.sites.recipes.model import Notes, System

_DEFAULT_PARTITION = "batch"
_MAX_QUEUES = 3  # For each system, so that all fit among a control plane's partitions.


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    name: str
    """Its flavor's."""
    system: System
    site: Site

    @property
    def flavor(self) -> Flavor | None:
        return self.site.flavor(self.name)


def manifest(kind: Kind, name: str, spec: Json) -> Json:
    head = {"apiVersion": kind.api_version, "kind": kind.name}
    return head | {"metadata": {"name": name}, "spec": spec}


def slurm(name: str, front: Member, workers: Sequence[Member], notes: Notes) -> Iterator[Json]:
    chains = _chains(workers)
    queues = {chain[0].name: _queues(chain, notes) for chain in chains}
    named = dict.fromkeys(queue for each in queues.values() for queue in each)
    partitions = [{"name": queue, "feature": f"queue-{queue}"} for queue in named]
    if _DEFAULT_PARTITION not in named:
        partitions.insert(0, {"name": _DEFAULT_PARTITION})
    references = {
        "infrastructureRef": _reference(SluiceCluster.KIND, name),
        "controlPlaneRef": _reference(SlurmControlPlane.KIND, name),
    }
    yield manifest(kinds.CLUSTER, name, references)
    yield manifest(SluiceCluster.KIND, name, {"controlPlaneSites": [front.site.key.name]})
    yield _machines(name, name, [front])
    template = {"spec": {"infrastructureRef": _reference(SluiceMachineTemplate.KIND, name)}}
    yield manifest(
        SlurmControlPlane.KIND, name, {"machineTemplate": template, "partitions": partitions}
    )
    groups, counted = [], set()
    for chain in chains:
        group = f"{name}-{chain[0].name}"
        yield from _group(name, group, chain, queues[chain[0].name], notes)
        least = sum(member.system.count for member in chain if member.name not in counted)
        most = sum(member.system.most or 0 for member in chain)
        groups.append({"name": group, "min": least, "max": min(most, 10 * model.MAX_MACHINES)})
        counted |= {member.name for member in chain}
    yield manifest(Balancer.KIND, name, {"groups": groups, **_bursting(chains, notes)})
    notes.check(f"Cluster {name}", "it has no shared file system or accounts. See docs/slurm.md.")
    if len({member.site.key for member in (front, *workers)}) > 1:
        notes.check(f"Cluster {name}", "let UDP port 51820 pass between its Sites, for WireGuard.")


def _chains(workers: Sequence[Member]) -> list[list[Member]]:
    """Each kind of worker with those that it falls back to. One chain is one group."""
    by_name = {member.system.name: member for member in workers}
    followers = {it.system.fallback for it in workers if it.system.fallback != it.system.name}
    chains: list[list[Member]] = []
    for head in sorted(workers, key=lambda member: member.system.name in followers):
        if not any(head in chain for chain in chains):
            chain = [head]
            while (after := by_name.get(chain[-1].system.fallback or "")) and after not in chain:
                chain.append(after)
            chains.append(chain)
    return chains


def _queues(chain: Sequence[Member], notes: Notes) -> list[str]:
    head = chain[0].system
    word = r"(?!default$)[a-z0-9][-a-z0-9_.]{0,50}"
    usable = [queue for queue in head.queues if re.fullmatch(word, queue, re.I | re.A)]
    if len(usable[:_MAX_QUEUES]) < len(head.queues):
        notes.left_out(head.where, f"queues past the first {_MAX_QUEUES} whose names Slurm takes.")
    for member in chain[1:]:
        if member.system.queues not in ([], head.queues):
            notes.left_out(member.system.where, f"its queues: it joins those of {chain[0].name}.")
    return list(dict.fromkeys(usable[:_MAX_QUEUES]))


def _group(
    cluster: str, group: str, chain: Sequence[Member], queues: Sequence[str], notes: Notes
) -> Iterator[Json]:
    node: Json = {"features": [f"queue-{queue}" for queue in queues]} if queues else {}
    gpus = {member.flavor.gpus if member.flavor else member.system.gpus or 0 for member in chain}
    if min(gpus):
        node["gpus"] = {"count": min(gpus)}
    if max(gpus):
        text = f"each node declares {min(gpus)} GPUs to Slurm. The image must have their driver."
        notes.check(f"MachineDeployment {group}", text)
    yield _machines(cluster, group, chain)
    yield manifest(SlurmConfigTemplate.KIND, group, {"template": {"spec": node}})
    machine = {
        "clusterName": cluster,
        "bootstrap": {"configRef": _reference(SlurmConfigTemplate.KIND, group)},
        "infrastructureRef": _reference(SluiceMachineTemplate.KIND, group),
    }
    # A surge would wait for a Host that nobody orders.
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    spec = {"clusterName": cluster, "selector": {"matchLabels": {}}}
    spec |= {"rollout": {"strategy": strategy}, "template": {"spec": machine}}
    metadata = {"name": group, "annotations": {names.SIZE_ANNOTATION: "0"}}
    yield manifest(kinds.MACHINE_DEPLOYMENT, group, spec) | {"metadata": metadata}


def _machines(cluster: str, name: str, members: Sequence[Member]) -> Json:
    flavors = {"key": names.FLAVOR_LABEL, "operator": "In", "values": [it.name for it in members]}
    selector = {"matchLabels": {places.POOL_LABEL: cluster}, "matchExpressions": [flavors]}
    spec = {"template": {"spec": {"hostSelector": selector}}}
    return manifest(SluiceMachineTemplate.KIND, name, spec)


def _bursting(chains: Sequence[Sequence[Member]], notes: Notes) -> Mapping[str, object]:
    offered: dict[str, dict[str, None]] = {}
    for chain in chains:
        for member in chain:
            if member.flavor:
                offered.setdefault(member.site.key.name, {})[member.name] = None
    for chain in chains:
        made = [member for member in chain if member.flavor]
        ranks = [(it.system.price or 0, list(offered).index(it.site.key.name)) for it in made]
        if len({member.site.key for member in made}) < len(made):
            text = "what it falls back to in the same cloud shares one quota with it, in no order."
            notes.check(chain[0].system.where, text)
        elif ranks != sorted(ranks):
            text = "the Balancer goes by price, and then by its list of sites, not by ec3_if_fail."
            notes.check(chain[0].system.where, text)
    terms = [{"name": site, "flavors": list(flavors)} for site, flavors in offered.items()]
    return {"sites": terms} if terms else {}


def _reference(kind: Kind, name: str) -> Json:
    return {"apiGroup": kind.group, "kind": kind.name, "name": name}
