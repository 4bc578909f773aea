from capi_provider.infrastructure.clusters import InfrastructureReconciler
from sluice.core import names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from sluice.core.resources.sites import Site
from tests.unit.fake_api import FakeApi

KEY = Key("default", "hpc")


class World:
    def __init__(self, **spec):
        self.api, self.woken = FakeApi(), []
        metadata = {"name": "hpc", "labels": {names.CLUSTER_NAME_LABEL: "hpc"}}
        self.api.put("sluiceclusters", {"metadata": metadata, "spec": spec})
        runtime = Runtime(self.api, Scope())
        self.reconciler = InfrastructureReconciler(runtime)
        self.reconciler.queue.add = self.woken.append
        self.sites = runtime.store(Site.KIND)
        runtime.store(kinds.CLUSTER).put(body("hpc"))

    async def domains(self):
        await self.reconciler._run(KEY)
        status = self.api.objects["sluiceclusters", "hpc"]["status"]
        assert status["initialization"] == {"provisioned": True}
        return status.get("failureDomains", "absent")


def body(name, spec=None, **metadata):
    known = {"name": name, "namespace": "default", "uid": name, "resourceVersion": "1"}
    return {"metadata": known | metadata, "spec": spec or {}}


async def test_the_sites_of_the_namespace_come_and_go_and_none_holds_a_control_plane_unasked():
    world = World()
    assert await world.domains() == "absent"
    world.woken.clear()
    world.sites.put(body("elsewhere", namespace="other"))
    assert not world.woken
    world.sites.put(body("far", {"driver": {"ec2": {"region": "eu-west-1"}}}))
    assert world.woken == [KEY]
    far = {"name": "far", "controlPlane": False, "attributes": {"driver": "ec2"}}
    assert await world.domains() == [far]
    world.sites.put(body("far", resourceVersion="2", deletionTimestamp="2030-01-01T00:00:00Z"))
    assert await world.domains() == "absent"


async def test_the_control_plane_s_sites_are_kept_among_too_many_and_without_a_site():
    world = World(controlPlaneSites=["unlisted", "s99", "s99"])
    for number in range(120):
        world.sites.put(body(f"s{number}"))
    domains = await world.domains()
    assert len({domain["name"] for domain in domains}) == len(domains) == 100
    assert [domain["name"] for domain in domains if domain["controlPlane"]] == ["s99", "unlisted"]
