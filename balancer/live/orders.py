"""Orders machines for one Balancer, and remembers what the Hosts and Sites may not show yet."""

import dataclasses
import secrets
import time

from balancer.live import acting
from balancer.live.vacancies import Vacancy
from balancer.model import Action
from capi_provider.hosts import ordering
from sluice.core import names
from sluice.core.kube.client import ApiError, Client, Conflict
from sluice.core.resources.balancers import Balancer
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key

# Until the Site's own status has caught up, and after a refusal.
_FAILED_SECONDS, _REFUSED_SECONDS = 10, 60


class Orders:
    def __init__(self) -> None:
        self._unanswered: dict[str, str] = {}
        self._shunned: dict[str, tuple[float, str]] = {}

    def shunned(self) -> dict[str, str]:
        """By Site: why nothing is asked of it now."""
        now = time.monotonic()
        return {site: why for site, (until, why) in self._shunned.items() if until > now}

    def note_failure(self, site: str, host: str) -> None:
        self._shunned[site] = time.monotonic() + _FAILED_SECONDS, f"has failed to make {host}"

    async def place(
        self, api: Client, action: Action, vacancy: Vacancy, balancer: Balancer
    ) -> Action | None:
        """Return the action with the new Host's name, or None if the API server refuses it.

        After a lost answer, the next order has the same name, and so cannot make a second Host.
        """
        site = vacancy.site.key.name
        if site in self.shunned():
            return None
        id_ = self._unanswered.setdefault(site, secrets.token_hex(4))
        # One write makes the Host with its move, so no crash can part them.
        host = ordering.new_host(vacancy.site, vacancy.flavor, id_)
        host["metadata"]["labels"][names.MADE_BY_LABEL] = balancer.key.name
        host["spec"]["move"] = acting.move_for(action, balancer.key.name)
        try:
            name = Key.of(await api.create(Host.KIND, host)).name
        except Conflict:
            # The first order did arrive. Reading its Host is what lets the next decision see it.
            if body := await api.find(Host.KIND, Key.of(host)):
                api.on_write(Host.KIND, body)
            del self._unanswered[site]
            raise
        except ApiError as error:
            if not 400 <= error.status < 500 or error.status in (408, 429):
                raise
            why = f"has Hosts that the API server refuses: {str(error).rstrip('.')}"
            self._shunned[site] = time.monotonic() + _REFUSED_SECONDS, why
            return None
        del self._unanswered[site]
        return dataclasses.replace(action, host=name, message=f"{action.message} It is {name}.")
