"""Reconciles SlurmConfigs: writes each Machine's bootstrap data, once."""

from collections.abc import Iterator

from capi_provider import members
from capi_provider.bootstrap import bootstrap_data, keys
from sluice.core import names
from sluice.core.control.reconciling import ClusterReconciler, Problem, Starting, Waiting, intent
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.bootstrap import Initialization, Role, SlurmConfig
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.kinds import Json, Key


class ConfigReconciler(ClusterReconciler[SlurmConfig]):
    model = SlurmConfig
    uses_finalizer = False

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._machines = runtime.store(kinds.MACHINE)
        self._planes = runtime.store(SlurmControlPlane.KIND)
        runtime.watch(kinds.MACHINE, self.queue, self._waiting_for, intent)
        runtime.watch(SlurmControlPlane.KIND, self.queue, self._without_data)

    async def reconcile(self, config: SlurmConfig) -> None:
        if await self.api.find(kinds.SECRET, config.key) is None:
            await self._create_data(config)
        config.status.data_secret_name = config.metadata.name
        config.status.initialization = Initialization(data_secret_created=True)
        config.set_condition("Ready", True, "DataCreated")

    async def _create_data(self, config: SlurmConfig) -> None:
        owner = config.owner(kinds.MACHINE)
        machine = self._machines.get(owner) if owner else None
        if machine is None or members.Member(machine).deleting:
            raise Starting("WaitingForMachine", "No live Machine owns this SlurmConfig.")
        is_controller = members.Member(machine).role is Role.CONTROLLER
        if is_controller != (config.spec.role is Role.CONTROLLER):
            message = "Only a SlurmControlPlane makes controllers. Choose another spec.role."
            raise Problem("WrongRole", message)
        cluster = self.cluster(config)
        facts = await self._cluster_facts(cluster, needs_slurmctld=not is_controller)
        # Before the data exists, so that no machine can ever join without being drained later.
        notes = {names.SLURM_DRAIN_HOOK: config.spec.role, names.X11_READY_ANNOTATION: "true"}
        await self.api.annotate(kinds.MACHINE, Key.of(machine), notes)
        text = bootstrap_data.render(config.spec, facts)
        data = {"value": text.encode(), "format": b"cloud-config"}
        body = keys.secret_body(
            config.key, Key.of(cluster), config.reference(controller=True), data
        )
        await self.api.create(kinds.SECRET, body)

    async def _cluster_facts(
        self, cluster: Json, *, needs_slurmctld: bool
    ) -> bootstrap_data.ClusterFacts:
        key = Key.of(cluster)
        reference = cluster["spec"].get("controlPlaneRef", {})
        if reference.get("kind") != SlurmControlPlane.KIND.name:
            message = f"Cluster {key.name} is not a Slurm cluster. Give it a SlurmControlPlane."
            raise Problem("NotASlurmCluster", message)
        plane = self._planes.parse(SlurmControlPlane, key.sibling(reference["name"]))
        waiting = f"Waiting for SlurmControlPlane {reference['name']} to become available."
        if plane is None or plane.deleting:
            raise Waiting("WaitingForControlPlane", waiting)
        addresses = [endpoint.host for endpoint in plane.status.controllers or []]
        if needs_slurmctld and not (addresses and plane.status.is_true("Available")):
            raise Waiting("WaitingForControlPlane", waiting)
        secret = await self.api.read_secret(keys.keys_secret(key))
        if secret is None:
            raise Waiting("WaitingForControlPlane", waiting, retry=5)
        found = keys.Keys.from_secret(secret)
        state = found.state_folder(key, plane.spec.state_dir)
        return bootstrap_data.ClusterFacts(
            plane.spec, found.munge, found.newest, addresses, state, plane.status.slurm_version
        )

    def _waiting_for(self, machine: Json) -> Iterator[Key]:
        reference = machine["spec"]["bootstrap"].get("configRef", {})
        if reference.get("kind") == SlurmConfig.KIND.name:
            key = Key.of(machine).sibling(reference["name"])
            if not (self.store.get(key) or {}).get("status", {}).get("dataSecretName"):
                yield key

    def _without_data(self, plane: Json) -> Iterator[Key]:
        for body in self.store.all(Key.of(plane).namespace):
            if not body.get("status", {}).get("dataSecretName"):
                yield Key.of(body)
