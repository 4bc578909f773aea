"""The Hosts that a Slurm cluster could get, so that Slurm accepts jobs which need them."""

from collections.abc import Iterator, Sequence

from capi_provider.bootstrap import conf
from capi_provider.controlplane import traits, vacancies
from capi_provider.members import Member
from sluice.agent.slurm_setup import gpus
from sluice.agent.slurm_setup.nodes import offered_memory
from sluice.core import names
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.bootstrap import Role, SlurmConfigSpec, SlurmConfigTemplate
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import (
    MachineSettings,
    SluiceMachine,
    SluiceMachineTemplate,
)
from sluice.core.resources.kinds import Key
from sluice.core.resources.sites import Site
from slurm_bridge.protocol import bridge_pb2 as pb

# Placeholders count towards MaxNodeCount, and once that is reached no real node can join.
_MOST_VACANCIES = 256


class Spares:
    def __init__(self, runtime: Runtime) -> None:
        self._hosts = runtime.store(Host.KIND)
        self._sites = runtime.store(Site.KIND)
        self._machines = runtime.store(kinds.MACHINE)
        self._infrastructure = runtime.store(SluiceMachine.KIND)
        self._deployments = runtime.store(kinds.MACHINE_DEPLOYMENT)
        self._configs = runtime.store(SlurmConfigTemplate.KIND)
        self._templates = runtime.store(SluiceMachineTemplate.KIND)

    def has_sites(self, namespace: str) -> bool:
        return any(self._sites.all(namespace))

    def of(self, cluster: Key) -> list[pb.Spare]:
        """One for each Host that matches a compute group. The first such group gives its shape."""
        groups, sited = list(self._groups(cluster)), self.has_sites(cluster.namespace)
        found = []
        candidates = self._candidates(cluster.namespace, [wanted for wanted, _ in groups])
        for host, node, cpus, memory_mib in candidates if groups else ():
            if not (configs := [config for wanted, config in groups if wanted.accepts(host)]):
                continue
            features = {feature for config in configs for feature in conf.node_features(config)}
            place = traits.site_features(host.spec.site) if sited else []
            spare = pb.Spare(
                node=node,
                cpus=configs[0].cpus or cpus,
                memory_mib=configs[0].memory_mib or offered_memory(memory_mib),
                features=[*sorted(features), *traits.features(host.status.profile), *place],
                gres=next(filter(None, (_gres(config, host) for config in configs)), ""),
            )
            found.append(spare)
        return found

    def _candidates(
        self, namespace: str, takers: Sequence[MachineSettings]
    ) -> Iterator[tuple[Host, str, int, int]]:
        """Each with its node's name, its processors and its memory."""
        fixed = self._fixed_machines(namespace)
        for host in self._hosts.models(Host, namespace):
            facts, claim = host.status.facts, host.spec.claim
            # A driver's machines are among its Site's vacancies.
            if facts and not host.spec.instance and not (claim and claim.machine in fixed):
                yield host, facts.hostname, facts.cpus, facts.memory_mib
        offered = [
            (site, flavor, host, count)
            for site in self._sites.models(Site, namespace)
            for flavor, host, count in vacancies.of(site)
            if any(taker.accepts(host) for taker in takers)
        ]
        for site, flavor, host, count in offered:
            stem = f"{site.key.name[:24]}-{flavor.name[:20]}".replace(".", "-")
            for index in range(min(count, max(1, _MOST_VACANCIES // len(offered)))):
                yield host, f"{stem}-{index}", flavor.cpus, vacancies.memory_of(flavor)

    def would_inherit(self, waiting: Member, holder: Member) -> bool:
        """Whether a Machine that waits for a Host could use the one that another has."""
        wish, had = self._infrastructure_of(waiting), self._infrastructure_of(holder)
        chosen = had.spec.host if had else None
        host = self._hosts.parse(Host, holder.key.sibling(chosen.name)) if chosen else None
        return bool(wish and host and wish.spec.accepts(host))

    def _infrastructure_of(self, member: Member) -> SluiceMachine | None:
        name = member.body["spec"]["infrastructureRef"]["name"]
        return self._infrastructure.parse(SluiceMachine, member.key.sibling(name))

    def _groups(self, cluster: Key) -> Iterator[tuple[MachineSettings, SlurmConfigSpec]]:
        for deployment in sorted(self._deployments.all(cluster.namespace), key=Key.of):
            spec = deployment["spec"]["template"]["spec"]
            references = spec["bootstrap"].get("configRef", {}), spec["infrastructureRef"]
            wanted = [SlurmConfigTemplate.KIND.name, SluiceMachineTemplate.KIND.name]
            if spec["clusterName"] != cluster.name or [r.get("kind") for r in references] != wanted:
                continue
            config = self._configs.get(cluster.sibling(references[0]["name"]))
            template = self._templates.get(cluster.sibling(references[1]["name"]))
            if config and template:
                node = SlurmConfigTemplate.model_validate(config).spec.template.spec
                machine = SluiceMachineTemplate.model_validate(template).spec.template.spec
                if node.role is Role.COMPUTE:
                    yield machine, node

    def _fixed_machines(self, namespace: str) -> set[str]:
        """Control planes and login nodes keep their Hosts."""
        return {
            body["spec"]["infrastructureRef"]["name"]
            for body in self._machines.all(namespace)
            if names.DEPLOYMENT_NAME_LABEL not in body["metadata"].get("labels", {})
            or Member(body).role is Role.LOGIN
        }


def _gres(config: SlurmConfigSpec, host: Host) -> str:
    """Undeclared GPUs are those of the profile for which a driver has answered."""
    if config.gpus:
        return config.gpus.gres
    listed = host.status.profile.values.get("gpuDevices") if host.status.profile else None
    cards = listed.value if listed and isinstance(listed.value, list) else []
    usable = (x for x in cards if x["vendor"] in ("nvidia", "amd") and "memoryMiB" in x)
    return gpus.gres(gpus.type_of(card["vendor"], card["model"]) for card in usable)
