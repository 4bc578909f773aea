"""What keeps a Host from being claimed, switched off, cleaned or reset, on fake machines."""

import pytest

from capi_provider.hosts import checking
from capi_provider.infrastructure import machines
from sluice.core.resources.infrastructure import SluiceMachine
from tests.unit import builders
from tests.unit.capi_provider.hosts.fake_rack import CLAIM, FakeRack


@pytest.fixture
async def rack(monkeypatch):
    rack = FakeRack(monkeypatch)
    assert await rack.settle(1) == "Available"
    rack.restart()
    return rack


def ready(rack):
    return rack.host().status.condition("Ready")


async def test_the_manager_neither_switches_off_nor_cleans_its_own_machine(rack, monkeypatch):
    monkeypatch.setattr(checking, "own_boot", lambda: rack.machines["a"].boot)
    rack.power(online=False)
    assert await rack.settle() == "Unavailable" and ready(rack).reason == "InUse"
    rack.change(spec={"claim": {**CLAIM, "released": True}})
    await rack.settle()
    assert "manager runs on this machine" in ready(rack).message and rack.host().spec.claim
    assert rack.machines["a"].log == []


@pytest.mark.parametrize(
    ("reply", "claim"),
    [({"state": "inUse", "schedulers": ["k3s"]}, {}), ({"state": "foreign"}, {"lease": "a/b"})],
)
async def test_a_machine_that_serves_others_is_not_reset(rack, monkeypatch, reply, claim):
    async def ask(target, request):
        assert request["action"] == "clean"
        return reply

    monkeypatch.setattr(rack, "ask", ask)
    rack.change(spec={"reset": "Reboot", "claim": {**CLAIM, **claim, "released": True}})
    assert await rack.settle() == "Cleaning" and ready(rack).reason == "InUse"
    rack.change(spec={"claim": {"force": True}})
    await rack.settle()
    assert rack.host().spec.claim is None


async def test_a_host_shows_what_its_cleaning_removed_and_left(rack, monkeypatch):
    lists = {"removed": ["file /tmp/job"], "left": ["mount /mnt/admin"]}

    async def ask(target, request):
        return {"state": "clean", **lists, "removedCount": 1, "leftCount": 1}

    monkeypatch.setattr(rack, "ask", ask)
    rack.change(spec={"claim": {**CLAIM, "released": True}})
    assert await rack.settle() == "Available"
    assert lists.items() <= rack.host().status.to_json().get("cleaning", {}).items()


def test_a_kubelets_node_is_looked_for_under_the_full_host_name():
    host = builders.host("a", hostname="GPU-7")
    host.status.facts.full_hostname = "GPU-7.Example.org"
    machine = SluiceMachine(metadata={"name": "m"}, spec={})
    machine.status.addresses = machines._addresses(host)
    assert machines._node_names(machine)[0] == "gpu-7.example.org"
    assert machine.status.addresses[0].address == "GPU-7"
