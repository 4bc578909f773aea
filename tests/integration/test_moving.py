"""The real `clusterctl move` between two management clusters, under pods that run and wait."""

import json
import pathlib
import tempfile

import pytest
import yaml

from sluice.core import names, shipped
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Key
from sluice.lab import commands
from sluice.lab.build import programs
from tests.integration.pod_states import job_states, until_states
from tests.simulated import objects, watching
from tests.simulated.stage import Stage
from tests.support import own_network

HPC = Key("default", "hpc")
PROCESSORS = 8


@pytest.fixture
async def clusters(downloads):
    with own_network(), tempfile.TemporaryDirectory(prefix="sluice-") as name:
        folder = pathlib.Path(name)
        folder.chmod(0o711)
        (folder / "second").mkdir()
        async with (
            Stage(folder, starved=False) as old,
            Stage(folder / "second", starved=False, second=True) as new,
        ):
            old.start_module("bridge", "tests.simulated.site")
            for stage in (old, new):
                stage.patience = 180
                await stage.start_cluster_api()
                stage.kubectl("label", "crds", "--all", "clusterctl.cluster.x-k8s.io=")
                stage.start_manager()
                stage.start_vkubelet()
            yield old, new


async def build(stage):
    await objects.add_hosts(stage, 2)
    (spool := stage.folder / "spool").mkdir()
    spool.chmod(0o1777)
    documents = yaml.safe_load_all((shipped.EXAMPLES / "hpc.yaml").read_text())
    found = {body["kind"]: body for body in documents}
    pods = {"spoolDir": str(spool), "accounts": {"*": "nobody"}}
    found["SlurmControlPlane"]["spec"]["pods"] = pods
    found["MachineDeployment"]["metadata"]["annotations"][names.SIZE_ANNOTATION] = "1"
    stage.apply(found.values())
    await until_ready(stage)


async def until_ready(stage):
    async def probe():
        machines = await stage.api.items(kinds.MACHINE)
        return [watching.holds(machine, "Ready") for machine in machines] == [True, True]

    await stage.until("both Machines", probe)


async def until_gone(stage, plurals):
    await stage.until(
        f"the {plurals} to go",
        lambda: not json.loads(stage.kubectl("get", plurals, "--output=json"))["items"],
    )


def move(old, new):
    flags = [f"--kubeconfig={old.folder}/inside", f"--to-kubeconfig={new.folder}/inside"]
    settings = {"CLUSTERCTL_DISABLE_VERSIONCHECK": "true", "HOME": str(old.folder)}
    program = programs.cluster_api() / "bin/clusterctl"
    commands.run(program, "move", "--namespace=default", *flags, env=settings, timeout=300)


@pytest.mark.timeout(900)
async def test_pods_that_run_or_wait_through_a_move_end_where_they_were_made(clusters):
    old, new = clusters
    await build(old)
    await old.api.patch(SlurmBridge.KIND, HPC, {"spec": {"onlyWhenSelected": True}})
    await old.until(
        "the setting to be noted",
        lambda: "onlyWhenSelected" in old.kubectl("get", "slurmcontrolplanes", "--output=json"),
    )
    before = [f"before-{number}" for number in range(PROCESSORS + 1)]
    for name in before:
        await old.api.create(kinds.POD, objects.bound_pod(name))
    await until_states(old, "default", Running=PROCESSORS, Queued=1)

    # Nothing may depend on what the old cluster's processes saw, or kept in memory.
    old.kill("manager")
    old.kill("vkubelet")
    move(old, new)
    old.start_manager()
    old.start_vkubelet()
    await until_ready(new)
    assert not await old.api.items(kinds.CLUSTER)
    assert (await new.api.get(SlurmBridge.KIND, HPC))["spec"]["onlyWhenSelected"]
    await old.until(
        "the old SlurmBridge to say why it stays",
        lambda: '"LeftBehind"' in old.kubectl("get", "slurmbridges", "--output=json"),
    )
    await new.api.create(kinds.POD, objects.bound_pod("after"))
    await until_states(new, "default", Queued=1)

    submitted = await old.site("jobs", namespace="default")
    for job_id in sorted((job for jobs in submitted.values() for job in jobs), key=int):
        await old.site("end_job", job_id=job_id)
    await until_states(old, "default", Succeeded=len(before))
    await until_states(new, "default", Succeeded=1)
    assert await job_states(old, "default") == {name: ["COMPLETED"] for name in (*before, "after")}

    await old.api.fetch("DELETE", kinds.POD.path("default"))
    await until_gone(old, "slurmbridges,nodes")
    (remaining,) = await new.api.items(kinds.POD, "default")
    spools = [path.name for path in old.folder.glob("spool/nobody/pods/*")]
    assert spools == [remaining["metadata"]["uid"]]
    # This cluster has no garbage collector, which would now remove the Secret.
    secret = await old.api.get(kinds.SECRET, HPC.sibling("hpc-slurm-bridge"))
    assert [owner["kind"] for owner in secret["metadata"]["ownerReferences"]] == ["SlurmBridge"]

    await new.api.delete(kinds.CLUSTER, HPC)
    await until_gone(new, "clusters,slurmbridges,nodes")
    assert not list(old.folder.glob("spool/nobody/pods/*"))
