"""Asks the agent on a lent machine.

By plain SSH and not Ansible, as a borrower may be root there: the answer is bounded JSON.
"""

from sluice.core import clock
from sluice.core.kube.client import Client
from sluice.core.remote import agents, ssh
from sluice.core.remote.logins import SshError
from sluice.core.remote.workers import Workers
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json
from sluice.core.resources.leases import HostLeaseSpec
from sluice.leases import keys
from sluice.leases.loans import Lent

REFUSED = "Refused"
LOW_LOAD = 0.5
_DAY = 86400


def last_day(lent: Lent) -> str:
    """The machine itself refuses logins from then on, in any time zone, should Sluice be down."""
    return clock.format_time(clock.parse_time(lent.loan.until) + 2 * _DAY)[:10]


class Visits:
    def __init__(self, api: Client) -> None:
        self._api = api
        # Apart, so that VMs that answer slowly cannot hold up the end of a lease.
        self._workers = {action: Workers(16) for action in ("open", "lock", "look")}

    async def open(self, lent: Lent, spec: HostLeaseSpec) -> None:
        await self._ask(
            lent,
            action="open",
            account=spec.account,
            uid=lent.loan.uid,
            keys=[keys.parse(key) for key in spec.ssh_keys],
            sudo=lent.loan.sudo,
            expires=last_day(lent),
        )

    async def lock(self, lent: Lent) -> None:
        await self._ask(lent, action="lock")

    async def is_idle(self, lent: Lent) -> bool:
        """No answer never counts as idle."""
        try:
            found = await self._run(lent.host, {"action": "look"})
        except SshError:
            return False
        load = found.get("load")
        return found.get("logins") == 0 and isinstance(load, int | float) and load < LOW_LOAD

    async def _ask(self, lent: Lent, *, action: str, **fields: object) -> None:
        request = {"action": action, "claim": lent.claim.id, **fields}
        if error := (await self._run(lent.host, request)).get("error"):
            raise SshError(REFUSED, f"Cannot {action} the account: {str(error)[:300]}.")

    async def _run(self, host: Host, request: Json) -> Json:
        target = await ssh.Target.of(self._api, host)
        if target.host_key is None:
            raise SshError("NotChecked", "The Host's key is not pinned yet.")
        return await self._workers[request["action"]].run(agents.ask, target, request)
