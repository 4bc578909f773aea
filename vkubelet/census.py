"""The metrics of pods, bridges and certificates."""

import collections
import contextlib

from sluice.core import metrics, pki
from sluice.core.resources.kinds import Key
from vkubelet.api.certificates import Certificates
from vkubelet.bridges import routes
from vkubelet.bridges.placements import Placements
from vkubelet.pods import strays

_PHASES = ("Pending", "Running", "Succeeded", "Failed")


class Census:
    def __init__(self, placements: Placements, certificates: Certificates) -> None:
        self._placements, self._links = placements, placements.links
        self._certificates = certificates
        metrics.PODS.follow(self._pods)
        metrics.BRIDGE_UP.follow(
            lambda: {(str(key),): bool(link.connected) for key, link in self._links.items()}
        )
        metrics.SLURM_UP.follow(
            lambda: {(str(key),): not link.outage for key, link in self._links.items()}
        )
        metrics.CERTIFICATE_ENDS.follow(self._endings)

    def _pods(self) -> metrics.Readings:
        placed = (self._placements.find(Key.of(pod)) for pod in self._placements.pods.all())
        counts = collections.Counter(
            (bridge, pod["status"]["phase"])
            for pod, node, bridge in filter(None, placed)
            if not strays.is_one(pod, node)
        )
        return {(str(key), phase): counts[key, phase] for key in self._links for phase in _PHASES}

    def _endings(self) -> metrics.Readings:
        found: dict[tuple[str, ...], float] = {("kubelet-port", ""): self._certificates.ends}
        for key, link in self._links.items():
            if link.routes and isinstance(route := link.routes[0], routes.TlsRoute):
                with contextlib.suppress(ValueError):  # Then the bridge is down, which says enough.
                    found["bridge-client", str(key)] = pki.ends(route.identity.certificate)
                    found["bridge-authority", str(key)] = pki.ends(route.identity.ca)
        return found
