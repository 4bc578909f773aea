"""Keeps a running Slurm in step with its spec and its Machines, through its bridges."""

import dataclasses

from capi_provider.bootstrap import conf, keys
from capi_provider.claimed_hosts import ClaimedHosts
from capi_provider.controlplane import draining, traits
from capi_provider.controlplane.links import Links
from capi_provider.controlplane.scope import Scope
from capi_provider.controlplane.spares import Spares
from capi_provider.members import Member
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.resources import kinds
from sluice.core.resources.bootstrap import Role
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.protocol.client import BridgeError, Busy, Client, Refused
from slurm_bridge.server.nodes import node_plans


@dataclasses.dataclass
class Outcome:
    # Why Slurm could not be asked, while `reply` is None.
    outage: Waiting
    reply: pb.SyncNodesReply | None = None
    # Why the configuration was not taken, or empty if it was, or None if that is not known.
    rejection: str | None = None
    # What slurmdbd is doing, while that must not be cut short.
    conversion: str = ""
    drains: list[str] = dataclasses.field(default_factory=list)
    # Something is about to change, so look again soon.
    busy: bool = False


class Server:
    def __init__(self, runtime: Runtime, spares: Spares) -> None:
        self._api = runtime.api
        self._nodes = runtime.store(kinds.NODE)
        self._spares = spares
        self._claimed_hosts = ClaimedHosts(runtime)

    async def serve(self, scope: Scope, links: Links, cluster_keys: keys.Keys) -> Outcome:
        await links.keep_only(scope.serving)
        outcome = Outcome(_waiting_for_controller(scope))
        request = draining.request(scope.workers, self._nodes)
        request.spares.extend(self._spares.of(scope.cluster))
        self._describe(request, scope)
        for controller in scope.serving:
            try:
                bridge = await links.open(controller, cluster_keys)
                # A bad setting, or one that cannot be tried now, must not hold up a drain.
                postponed = await self._configure(scope, controller, bridge, cluster_keys, outcome)
                outcome.busy |= postponed is not None
                try:
                    outcome.reply = outcome.reply or await bridge.sync_nodes(request)
                except BridgeError as error:
                    raise postponed or error from None
            except BridgeError as error:
                outcome.busy |= outcome.reply is None
                if controller is scope.serving[0]:
                    outcome.outage = _outage(scope, controller, error, outcome.rejection)
        reply = outcome.reply
        outcome.drains = await draining.settle(
            self._api, scope.workers, reply, outcome.outage.message
        )
        nodes = reply.cluster.nodes if reply else ()
        known = {node.name for node in nodes}
        outcome.busy |= any(map(node_plans.is_removed, nodes))
        joining = any(member.node not in known for member in request.members)
        # No watch tells when a partition's last job ends, or a missing Secret is made.
        outcome.busy |= joining or bool(outcome.drains) or bool(outcome.rejection)
        return outcome

    def _describe(self, request: pb.SyncNodesRequest, scope: Scope) -> None:
        compute = {m.node_name: m for m in scope.workers if m.role is Role.COMPUTE}
        sited = self._spares.has_sites(scope.cluster.namespace)
        for wish in request.members:
            if wish.node in compute:
                profile, site = traits.of(compute[wish.node], self._claimed_hosts)
                wish.features.extend(traits.features(profile))
                if sited:
                    wish.features.extend(traits.site_features(site))
                wish.weight = traits.weight(profile)

    async def _configure(
        self,
        scope: Scope,
        controller: Member,
        bridge: Client,
        cluster_keys: keys.Keys,
        outcome: Outcome,
    ) -> BridgeError | None:
        try:
            request = await self._render(scope, cluster_keys)
            # Unlike the status, the endpoint is still there after `clusterctl move`.
            served = scope.plane.spec.control_plane_endpoint is not None
            given_up = wellknown.START_EMPTY_ANNOTATION in controller.annotations
            request.has_state = served and not given_up
            await bridge.configure(request)
            outcome.rejection = outcome.rejection or ""
        except (conf.InvalidSetting, Refused) as error:
            outcome.rejection = str(error)
        except BridgeError as error:
            if isinstance(error, Busy):
                outcome.conversion = f"{error}."
            return error
        return None

    async def _render(self, scope: Scope, cluster_keys: keys.Keys) -> pb.ConfigureRequest:
        spec = scope.plane.spec
        external = spec.accounting.external_database if spec.accounting else None
        login = None
        if external:
            name = external.credentials_secret_ref.name
            login = await self._api.read_secret(scope.cluster.sibling(name))
        site = conf.Site(
            cluster=scope.cluster.name,
            state=cluster_keys.state_folder(scope.cluster, spec.state_dir),
            controllers=[conf.Controller(m.node_name, m.address) for m in scope.ranked],
            database_login=login or {},
            spans_sites=self._spares.has_sites(scope.cluster.namespace),
            without_x11=[m.key.name for m in scope.machines if m.lacks_x11],
        )
        local = spec.accounting is not None and external is None
        return pb.ConfigureRequest(files=conf.render(spec, site), local_database=local)


def _outage(scope: Scope, controller: Member, error: BridgeError, rejection: str | None) -> Waiting:
    logs = f"See `journalctl -u slurmctld -u sluice-bridge` on {controller.node_name}."
    if scope.plane.status.initialization:
        return Problem("SlurmUnreachable", f"{error}. {logs}", retry=5 if rejection else 1)
    if rejection:
        return Problem("InvalidConfiguration", f"slurmctld cannot start: {rejection}", retry=5)
    return Waiting("Starting", f"{error}. {logs}", retry=0.3)


def _waiting_for_controller(scope: Scope) -> Waiting:
    for member in scope.controllers:
        cause = member.condition("InfrastructureReady").get("message", "")
        return Waiting("WaitingForController", f"Waiting for Machine {member.key.name}. {cause}")
    return Waiting("WaitingForController", "There is no controller Machine yet.")
