"""The manager's connections to the bridges on controller Machines."""

import dataclasses
import logging

from capi_provider.bootstrap.keys import Keys
from capi_provider.members import Member
from sluice.core import pki
from slurm_bridge import bundle
from slurm_bridge.protocol import client, wellknown

log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Link:
    identity: client.Identity
    client: client.Client
    delivered: bool = False


class Links:
    """The links of one control plane, by providerID."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}

    async def open(self, controller: Member, keys: Keys) -> client.Client:
        """Connect to a controller, first giving it this release's bridge if it has another."""
        link = self._links.get(controller.provider_id)
        if link and pki.past_half_life(link.identity.certificate.decode()):
            await self.drop(controller.provider_id)
            link = None
        if link is None:
            identity = keys.identity(wellknown.MANAGER)
            link = _Link(identity, client.Client(controller.address, identity))
            self._links[controller.provider_id] = link
        if not link.delivered:
            if await bundle.deliver(controller.address, link.identity):
                log.info("Installed the bridge on Machine %s", controller.key)
            link.delivered = True
        return link.client

    async def keep_only(self, controllers: list[Member]) -> None:
        for provider_id in self._links.keys() - {member.provider_id for member in controllers}:
            await self.drop(provider_id)

    async def drop(self, provider_id: str) -> None:
        await self._links.pop(provider_id).client.close()
