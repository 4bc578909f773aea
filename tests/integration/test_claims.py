"""One host, one claim, and no way back to the pool but a verified cleaning."""

import pytest
import pytest_asyncio

from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceCluster, SluiceMachine
from sluice.core.resources.kinds import Key
from tests.simulated import objects

pytestmark = pytest.mark.asyncio(loop_scope="session")


class Pool:
    """The Hosts and Machines of one namespace."""

    def __init__(self, stage, namespace):
        self.stage, self.namespace, self.addresses = stage, namespace, {}

    async def add_hosts(self, count):
        self.addresses = await objects.add_hosts(self.stage, count, self.namespace)
        return list(self.addresses)

    async def create(self, kind, name, **fields):
        metadata = {"namespace": self.namespace, "name": name}
        await self.stage.api.create(kind, {"metadata": metadata, **fields})

    async def add_machine(self, name):
        spec = {"clusterName": "plain", "bootstrap": {"dataSecretName": "data"}}
        await self.create(SluiceMachine.KIND, name, spec={})
        spec["infrastructureRef"] = reference(SluiceMachine, name)
        await self.create(kinds.MACHINE, name, spec=spec)

    async def delete_machine(self, name):
        await self.stage.api.delete(kinds.MACHINE, Key(self.namespace, name))

    async def patch(self, host, **spec):
        await self.stage.api.patch(Host.KIND, Key(self.namespace, host), {"spec": spec})

    async def simulated(self, host, **changes):
        return await self.stage.site("host", address=self.addresses[host], **changes)

    async def readiness(self, model):
        found = map(model.model_validate, await self.stage.api.items(model.KIND, self.namespace))
        return {item.key.name: item.status.condition("Ready") for item in found}

    async def until_reason(self, model, name, reason):
        async def probe():
            ready = (await self.readiness(model)).get(name)
            return ready and ready.reason == reason

        await self.stage.until(f"{name} to show {reason}", probe)
        return (await self.readiness(model))[name].message

    async def until_provisioned(self, count):
        async def probe():
            found = (await self.readiness(SluiceMachine)).values()
            return sum(bool(ready) and ready.reason == "Provisioned" for ready in found) >= count

        await self.stage.until(f"{count} provisioned machines", probe)


def reference(model, name):
    return {"apiGroup": model.KIND.group, "kind": model.KIND.name, "name": name}


@pytest_asyncio.fixture(loop_scope="session")
async def pool(stage, own_namespace):
    made = Pool(stage, own_namespace)
    await made.create(kinds.SECRET, "data", stringData={"value": "#cloud-config\n"})
    await made.create(SluiceCluster.KIND, "plain")
    await made.create(
        kinds.CLUSTER, "plain", spec={"infrastructureRef": reference(SluiceCluster, "plain")}
    )
    return made


@pytest_asyncio.fixture(loop_scope="session")
async def host(pool):
    """The only one, which the Machine `first` has, and the Machine `next` waits for."""
    (name,) = await pool.add_hosts(1)
    await pool.add_machine("first")
    await pool.until_provisioned(1)
    await pool.add_machine("next")
    await pool.until_reason(SluiceMachine, "next", "NoFreeHost")
    return name


async def test_machines_that_race_while_the_manager_is_killed_share_no_host(pool):
    hosts = await pool.add_hosts(20)
    for number in range(25):
        await pool.add_machine(f"racer-{number}")
    for count in (1, 10):
        await pool.until_provisioned(count)
        pool.stage.kill("manager")
        pool.stage.start_manager()
    await pool.until_provisioned(len(hosts))

    claims = await pool.stage.api.items(Host.KIND, pool.namespace)
    holders = await pool.stage.api.items(SluiceMachine.KIND, pool.namespace)
    assert {body["spec"]["claim"]["machine"]: body["metadata"]["name"] for body in claims} == {
        body["metadata"]["name"]: body["spec"]["host"]["name"]
        for body in holders
        if "providerID" in body["spec"]
    }
    assert [(await pool.simulated(name))["history"] for name in hosts] == [["bootstrap"]] * 20


async def test_a_host_is_cleaned_between_two_machines(pool, host):
    await pool.delete_machine("first")
    await pool.until_reason(SluiceMachine, "next", "Provisioned")
    assert (await pool.simulated(host))["history"] == ["bootstrap", "clean", "bootstrap"]


async def test_residue_keeps_a_host_from_the_next_machine_until_a_retry(pool, host):
    await pool.simulated(host, residue=["mount /media/x"])
    await pool.delete_machine("first")
    assert "mount /media/x" in await pool.until_reason(Host, host, "Quarantined")
    assert (await pool.simulated(host, residue=[]))["history"] == ["bootstrap"]

    await pool.patch(host, claim={"quarantine": None})
    await pool.until_reason(SluiceMachine, "next", "Provisioned")
    assert (await pool.simulated(host))["history"] == ["bootstrap", "clean", "bootstrap"]


async def test_a_dead_host_is_cleaned_on_its_return(pool, host):
    await pool.simulated(host, reachable=False)
    await pool.patch(host, port=2222)  # A change makes the manager check again.
    await pool.until_reason(Host, host, "Unreachable")
    await pool.delete_machine("first")
    await pool.until_reason(Host, host, "CannotClean")
    assert (await pool.simulated(host, reachable=True))["history"] == ["bootstrap"]

    await pool.until_reason(SluiceMachine, "next", "Provisioned")
    assert (await pool.simulated(host))["history"] == ["bootstrap", "clean", "bootstrap"]


async def test_a_host_that_asks_for_a_reboot_serves_nobody_in_its_old_boot(pool, host):
    await pool.patch(host, reset="Reboot")
    await pool.delete_machine("first")
    await pool.until_reason(Host, host, "Rebooting")
    assert (await pool.simulated(host, boots=2))["history"] == ["bootstrap", "clean", "reboot"]

    await pool.until_reason(SluiceMachine, "next", "Provisioned")
    assert (await pool.simulated(host))["history"][3:] == ["bootstrap"]


async def test_a_host_that_another_cluster_has_taken_is_not_claimed(pool):
    (name,) = await pool.add_hosts(1)
    await pool.simulated(name, schedulers=["slurmd"])
    await pool.patch(name, port=2222)  # A change makes the manager check again.
    assert "slurmd" in await pool.until_reason(Host, name, "InUse")
    await pool.add_machine("first")
    await pool.until_reason(SluiceMachine, "first", "NoFreeHost")
    assert (await pool.simulated(name))["history"] == []
