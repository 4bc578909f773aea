"""Runs the programs of `onhost` on a lent machine.

By plain SSH and not Ansible, as a borrower may be root there: the answer is bounded JSON.
"""

import asyncio
import concurrent.futures
import functools
import inspect
import json
import threading

from sluice import agent
from sluice.agent.leases import accounts, activity
from sluice.core import clock
from sluice.core.kube.client import Client
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json
from sluice.core.resources.leases import HostLeaseSpec
from sluice.leases import keys
from sluice.leases.loans import Lent
from slurm_bridge import archives

REFUSED = "Refused"
LOW_LOAD = 0.5
_LONGEST_SECONDS = 90
_DAY = 86400
_STARTER = """\
import json, sys, tempfile
bundle = tempfile.TemporaryFile(dir="/run")
bundle.write(bytes.fromhex("{bundle}"))
bundle.flush()
sys.path.insert(0, "/proc/self/fd/%d" % bundle.fileno())
from {module} import handle
print(json.dumps(handle(json.loads(bytes.fromhex("{request}")))))
"""


def last_day(lent: Lent) -> str:
    """The machine itself refuses logins from then on, in any time zone, should Sluice be down."""
    return clock.format_time(clock.parse_time(lent.loan.until) + 2 * _DAY)[:10]


class Visits:
    def __init__(self, api: Client) -> None:
        self._api = api
        # Apart, so that VMs that answer slowly cannot hold up the end of a lease.
        self._threads = {
            name: concurrent.futures.ThreadPoolExecutor(16, f"lease-{name}")
            for name in ("open", "lock", "look")
        }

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
            found = await self._run("look", lent.host, inspect.getsource(activity))
        except SshError:
            return False
        load = found.get("load")
        return found.get("logins") == 0 and isinstance(load, int | float) and load < LOW_LOAD

    async def _ask(self, lent: Lent, *, action: str, **fields: object) -> None:
        request = json.dumps({"action": action, "claim": lent.claim.id, **fields}).encode().hex()
        source = _STARTER.format(bundle=_bundle(), module=accounts.__name__, request=request)
        if error := (await self._run(action, lent.host, source)).get("error"):
            raise SshError(REFUSED, f"Cannot {action} the account: {str(error)[:300]}.")

    async def _run(self, purpose: str, host: Host, source: str) -> Json:
        target = await ssh.Target.of(self._api, host)
        if target.host_key is None:
            raise SshError("NotChecked", "The Host's key is not pinned yet.")
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads[purpose], _visit, target, source)


def _visit(target: ssh.Target, source: str) -> Json:
    with ssh.log_in(target) as transport:
        # The timeouts of single reads would let an answer drip for days.
        limit = threading.Timer(_LONGEST_SECONDS, transport.close)
        limit.daemon = True
        limit.start()
        try:
            return ssh.run_python(transport, target, source)
        finally:
            limit.cancel()


@functools.cache
def _bundle() -> str:
    return archives.pack([agent.__name__, *agent.NEEDS, accounts.__name__], accounts.__name__).hex()
