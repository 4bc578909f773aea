"""The one power interface, for metal and virtual machines, with the rules that hold for both."""

import abc
import dataclasses
import math
from typing import ClassVar, Protocol

from capi_provider.hosts.results import Go, Result
from sluice.core.control.reconciling import Problem, Reconciler, Waiting
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key


@dataclasses.dataclass
class Switch(abc.ABC):
    """One Host's power, for one reconcile. A step that returns None lets the next one run."""

    # The condition that says whether the Host can be switched as wished.
    CONDITION: ClassVar[str]
    STAYS_ON: ClassVar[str]

    reconciler: Reconciler[Host]
    host: Host
    # The seconds until the power of a Host that is ready needs another look.
    due: float = dataclasses.field(default=math.inf, init=False)
    _deferred: bool = dataclasses.field(default=False, init=False)

    @property
    def wanted(self) -> bool:
        return bool(self.host.online or self.host.spec.claim or self.host.spec.move)

    @abc.abstractmethod
    async def look(self) -> Go | Waiting | None:
        """Before any handler: notice what has become of the machine without Sluice."""

    async def before_check(self) -> Result | None:
        """This or `after_check` calls `follow_wish`."""
        return None

    async def after_check(self, boot: str) -> Result | None:
        """The Host has passed its check, in this boot."""
        return None

    async def after_failed_check(self, problem: Problem) -> Result | None:
        """The Host may be found off, but is never switched off."""
        return None

    @abc.abstractmethod
    async def stay_on(self) -> Waiting | None:
        """Look after a machine that is up and wanted."""

    @abc.abstractmethod
    async def objection(self) -> Waiting | None:
        """Why a machine that nobody wants may not be switched off."""

    @abc.abstractmethod
    async def switch_off(self) -> Result:
        """Begin PoweringOff."""

    @abc.abstractmethod
    async def await_off(self) -> Result: ...

    @abc.abstractmethod
    async def stay_off(self) -> Result: ...

    @abc.abstractmethod
    async def switch_on(self) -> Result:
        """Begin PoweringOn."""

    @abc.abstractmethod
    async def await_on(self) -> Result: ...

    async def recover(self) -> Result:
        """For a Host that is set aside. By default, it is still tried."""
        return await self.await_on()

    async def follow_wish(self) -> Result | None:
        """Switch off a machine that is up, unless it is wanted or there is an objection."""
        host = self.host
        result: Result | None
        if self._deferred:
            return None
        if not self.wanted:
            result = await self.objection() or await self.switch_off()
        elif (result := await self.stay_on()) is None and not host.online:
            cause = "Claimed" if host.spec.claim else "Moving"
            result = Waiting(cause, f"{self.STAYS_ON} while it is {cause.lower()}.")
        if isinstance(result, Waiting) and not host.down:
            return await self.defer(result)
        return result

    async def defer(self, wait: Waiting) -> Waiting | None:
        """Trouble with its power must not make a machine that can be checked look ill."""
        if not self.host.spec.address:
            return wait
        await self.report(wait)
        self._deferred, self.due = True, math.inf if wait.retry is None else wait.retry
        return None

    async def report(self, wait: Waiting) -> None:
        await self.reconciler.report(self.host, self.CONDITION, wait)

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        await self.reconciler.event(self.host, reason, message, warning=warning)


class VirtualMachines(Protocol):
    """The machines of the Hosts that have a spec.instance."""

    def switch(self, host: Host) -> Switch: ...

    async def guests_on(self, host: Host) -> str | None:
        """Why a hypervisor must stay on, if it must."""

    async def destroy(self, host: Host) -> None:
        """Return once the machine is gone, and raise Waiting until then."""

    def forget(self, key: Key) -> None: ...
