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


def follow(placements: Placements, certificates: Certificates) -> None:
    links = placements.links.items()
    metrics.PODS.follow(lambda: _pods(placements))
    metrics.BRIDGE_UP.follow(lambda: {(str(key),): bool(link.connected) for key, link in links})
    metrics.SLURM_UP.follow(lambda: {(str(key),): not link.outage for key, link in links})
    metrics.CERTIFICATE_ENDS.follow(lambda: _endings(placements, certificates))


def _pods(placements: Placements) -> metrics.Readings:
    placed = (placements.find(Key.of(pod)) for pod in placements.pods.all())
    counts = collections.Counter(
        (bridge, pod["status"]["phase"])
        for pod, node, bridge in filter(None, placed)
        if not strays.is_one(pod, node)
    )
    return {(str(key), phase): counts[key, phase] for key in placements.links for phase in _PHASES}


def _endings(placements: Placements, certificates: Certificates) -> metrics.Readings:
    found: dict[tuple[str, ...], float] = {("kubelet-port", ""): certificates.ends}
    for key, link in placements.links.items():
        if link.routes and isinstance(route := link.routes[0], routes.TlsRoute):
            with contextlib.suppress(ValueError):  # Then the bridge is down, which says enough.
                found["bridge-client", str(key)] = pki.ends(route.identity.certificate)
                found["bridge-authority", str(key)] = pki.ends(route.identity.ca)
    return found
