"""One Slurm cluster: its certificates, its bridge, and what Slurm says."""

import contextlib
from collections.abc import Sequence

from capi_provider.controlplane import attendance
from capi_provider.members import Member
from sluice.core import clock, names, pki
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.hosts import Host
from sluice.doctor.findings import Check, Finding, Link, some
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.protocol.client import BridgeError, Identity
from slurm_bridge.server.nodes import node_plans
from vkubelet.bridges.routes import TlsRoute

_DAY = 86400
_REPLACE_CONTROLLERS = (
    "Replace each controller Machine. The SlurmControlPlane's condition RollingOut says why the "
    "manager has not."
)
_BAD_STATES = {"DOWN", "NOT_RESPONDING", "FAIL", "INVALID_REG"}


def certificates(check: Check, identity: Identity, secret: str, now: float) -> list[Finding]:
    renewal = f"Delete Secret {secret}. For a cluster that Sluice built, the manager makes another."
    pems = {
        "client certificate": (identity.certificate, 30 * _DAY, renewal),
        "authority": (identity.ca, 365 * _DAY, _REPLACE_CONTROLLERS),
    }
    found = []
    for name, (pem, notice, remedy) in pems.items():
        try:
            ends = pki.ends(pem)
        except ValueError:
            found.append(check.failed(f"Its {name} is not a certificate in PEM.", renewal))
            continue
        if ends < now:
            found.append(check.failed(f"Its {name} ended at {clock.format_time(ends)}.", remedy))
        elif ends < now + notice:
            found.append(check.warning(f"Its {name} ends at {clock.format_time(ends)}.", remedy))
    return found or [check.ok()]


async def bridge(check: Check, routes: Sequence[TlsRoute]) -> list[Finding]:
    """Of several controllers, only the one in charge runs a bridge."""
    for route in routes:
        try:
            async with route.open() as client, contextlib.aclosing(client.watch("")) as updates:
                cluster = (await anext(updates)).cluster
            return [check.ok(), *slurm(Check(Link.SLURM, check.subject), cluster)]
        except BridgeError as error:
            cause = str(error)
    remedy = (
        "Run `systemctl status sluice-bridge` on the controller, and check its certificates and "
        f"that port {wellknown.PORT} is open."
    )
    return [check.failed(f"{cause}.", remedy)]


def unregistered(machine: Member, hosts: Sequence[Host]) -> list[Finding]:
    """Slurm knows nothing of such a machine, so only the manager can tell."""
    fault = machine.condition(names.NODE_FAULT_CONDITION)
    if fault.get("reason") != attendance.NOT_REGISTERED:
        return []
    claimant = machine.key.sibling(machine.body["spec"]["infrastructureRef"]["name"])
    problem = f"Machine {machine.key.name} has not joined"
    for host in hosts:
        claim = host.spec.claim
        if host.spec.move and claim and host.key.sibling(claim.machine) == claimant:
            problem += f", and the move of {host.key.name} waits for that"
    check = Check(Link.SLURM, str(machine.cluster))
    return [check.failed_with(f"{problem}: {fault['message']}", "")]


def as_reported(check: Check, found: SlurmBridge) -> list[Finding]:
    """The virtual kubelet's view, which is the only one of an attached cluster's bridge."""
    ready = found.status.condition("Ready")
    if ready is None:
        return [
            check.failed("The virtual kubelet has not seen it yet.", "Start it, or read its log.")
        ]
    if ready.status != "True":
        message = f"The virtual kubelet reports: {ready.message}"
        return [check.failed_with(message, "Read the virtual kubelet's log.")]
    return [check.ok(), *([Check(Link.SLURM, check.subject).ok()] if found.spec.ssh else [])]


def slurm(check: Check, cluster: pb.Cluster) -> list[Finding]:
    if cluster.error or not cluster.known:
        remedy = "Run `systemctl status slurmctld munge` on the controller."
        return [check.failed(f"{cluster.error or 'Slurm has not answered yet'}.", remedy)]
    found = []
    present = [node for node in cluster.nodes if "FUTURE" not in node.states]
    if down := [node.name for node in present if _BAD_STATES & set(node.states)]:
        judge = check.failed if len(down) == len(present) else check.warning
        remedy = "`sinfo -R` says why. Run `systemctl status slurmd` on each."
        found.append(judge(f"Down or not responding: {some(down)}.", remedy))
    for node in present:
        if node.name not in down and (reason := node_plans.admins_drain(node)) is not None:
            remedy = (
                f"Once that is mended, run `scontrol update NodeName={node.name} State=RESUME`."
            )
            found.append(check.warning(f"{node.name} is drained: {reason}.", remedy))
    if closed := [item.name for item in cluster.partitions if item.state != "UP"]:
        remedy = "Run `scontrol update PartitionName=NAME State=UP`."
        found.append(check.warning(f"Partitions that are not up: {some(closed)}.", remedy))
    return found or [check.ok()]
