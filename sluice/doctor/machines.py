"""Logs in to Hosts and login nodes, and judges their clocks and spools."""

import collections
import dataclasses
import inspect
import time
from collections.abc import Iterator, Mapping

from sluice.core.kube.client import Client
from sluice.core.remote import ssh as host_ssh
from sluice.core.remote.workers import Workers
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json
from sluice.core.resources.pods import PodPolicy
from sluice.doctor import probe
from sluice.doctor.findings import Check, Finding, some
from slurm_bridge.protocol import wellknown
from vkubelet.attaching import keys, programs
from vkubelet.bridges.routes import KeyRoute

# munge refuses a credential that is five minutes off.
_SKEW_WARNING, _SKEW_FAILURE = 10, 300
_LITTLE_SPACE, _NO_SPACE = 1 << 30, 1 << 20


@dataclasses.dataclass(frozen=True)
class Reading:
    # By how much its clock is at least ahead of this machine's.
    ahead: float
    accounts: Mapping[str, Json | None]


async def read_host(api: Client, host: Host, policy: PodPolicy) -> Reading:
    target = await host_ssh.Target.of(api, host)
    source = f"{inspect.getsource(probe)}\nmain({_order(policy, '')!r})\n"

    def visit() -> Reading:
        with host_ssh.log_in(target) as login:
            return _reading(time.time(), host_ssh.run_python(login, target, source))

    return await Workers(1).run(visit)


async def read_login(route: KeyRoute, policy: PodPolicy) -> Reading:
    order, access = _order(policy, wellknown.SSH_MARK.decode()), route.access
    async with keys.shell(await route.hops()) as shell:
        began = time.time()
        answer = await programs.start(shell, access.python, access.modules or (), probe, order)
        return _reading(began, answer)


def skew(earliest: float, theirs: float, latest: float) -> float:
    """How far a time is from the span in which it was read, so that a slow answer is no fault."""
    return theirs - min(max(theirs, earliest), latest)


def clock(check: Check, ahead: float) -> Finding:
    if abs(ahead) < _SKEW_WARNING:
        return check.ok()
    side = "ahead of" if ahead > 0 else "behind"
    judge = check.warning if abs(ahead) < _SKEW_FAILURE else check.failed
    problem = f"Its clock is {abs(ahead):.0f} s {side} the API server's."
    return judge(problem, "Keep it in time with NTP. At 300 s, munge refuses Slurm's messages.")


def spools(check: Check, readings: Mapping[str, Reading]) -> list[Finding]:
    """One finding for each fault, with the machines that have it."""
    faults: dict[Finding, list[str]] = collections.defaultdict(list)
    for account in sorted({name for reading in readings.values() for name in reading.accounts}):
        views = {machine: reading.accounts[account] for machine, reading in readings.items()}
        for machine, fault in _faults(check, account, views):
            faults[fault].append(machine)
    found = [
        dataclasses.replace(fault, problem=f"On {some(machines)}: {fault.problem}")
        for fault, machines in faults.items()
    ]
    return found or [check.ok()]


def _faults(
    check: Check, account: str, views: Mapping[str, Json | None]
) -> Iterator[tuple[str, Finding]]:
    known = [view for view in views.values() if view]
    uids = collections.Counter(view["uid"] for view in known)
    made = any(view["exists"] for view in known)
    for machine, view in views.items():
        if view is None:
            remedy = "Create it, or change spec.pods.accounts."
            yield machine, check.failed(f"there is no account {account}.", remedy)
        elif view["uid"] == 0:
            remedy = "Pods never run as root, so change spec.pods.accounts."
            yield machine, check.failed(f"{account} has uid 0.", remedy)
        elif view["uid"] != (usual := uids.most_common(1)[0][0]):
            problem = f"{account} has uid {view['uid']}, and {usual} elsewhere."
            yield machine, check.failed(problem, "Give it one uid on all machines.")
        elif view["fault"]:
            problem = f"{account} cannot use its spool: {view['fault']}."
            yield machine, check.failed(problem, "Mount or mend it, or set spec.pods.spoolDir.")
        elif made and not view["exists"]:
            problem = f"{view['folder']} is missing, though other machines have it."
            yield machine, check.failed(problem, "Mount the shared file system there.")
        elif view["free"] < _NO_SPACE:
            yield machine, check.failed(f"{view['folder']} is full.", "Free some space.")
        elif view["free"] < _LITTLE_SPACE:
            problem = f"{view['folder']} has under 1 GiB left."
            yield machine, check.warning(problem, "Free some space.")


def _order(policy: PodPolicy, mark: str) -> Json:
    accounts = sorted(set(policy.accounts.values()))
    return {"accounts": accounts, "spoolDir": policy.spool_dir or "", "mark": mark}


def _reading(began: float, answer: Json) -> Reading:
    return Reading(skew(began, answer["time"], time.time()), answer["accounts"])
