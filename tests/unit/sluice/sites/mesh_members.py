"""Made-up Hosts for the tests of the mesh."""

import base64

from sluice.core import names
from sluice.core.resources.meshes import MeshStatus
from tests.unit import builders

# Only planned with, and never contacted. The ranges for examples do not count as public.
PUBLIC = ("11.0.0.1", "11.0.0.2")


def key(number):
    return base64.b64encode(bytes([number]) * 32).decode()


def member(number, site, *, cluster="hpc", keyed=True, address=None, endpoint=None, **claim):
    claim = {"id": f"claim{number:03}", "machine": f"m{number}", "cluster": cluster, **claim}
    annotations = {} if endpoint is None else {names.WIREGUARD_ENDPOINT_ANNOTATION: endpoint}
    host = builders.host(f"h{number}", "Claimed", annotations=annotations, site=site, claim=claim)
    host.status.facts.addresses = [address or f"10.0.0.{number}"]
    if keyed:
        host.status.mesh = MeshStatus(claim_id=claim["id"], public_key=key(number))
    return host
