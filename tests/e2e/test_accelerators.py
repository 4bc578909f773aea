"""GPUs and the fabric, with stand-ins: device files with nothing behind them, and an nvidia-smi."""

import pytest

from tests.e2e import harness as h
from tests.e2e import indexed, pool

pytestmark = [pytest.mark.slow, pytest.mark.promise]
TYPE = "nvidia_a100-sxm4-80gb"
CARDS = "".join(
    f'<gpu id="00000000:0{n}:00.0"><product_name>NVIDIA A100-SXM4-80GB</product_name>'
    f"<minor_number>{n}</minor_number></gpu>"
    for n in range(2)
)
DEVICES = "/dev/nvidia0 /dev/nvidia1 /dev/nvidiactl /dev/infiniband/uverbs0 /dev/cxi0"
SEEN = "echo $LOCAL_RANK $(env | grep -E 'VISIBLE|ORDINAL|AFFINITY') $NCCL_HOSTID"


@pytest.fixture(scope="module")
def nodes():
    """One whose template declares no GPUs, and one with two MIG slices."""
    program = {"path": "/usr/local/sbin/nvidia-smi", "permissions": "0755"}
    program["content"] = f"#!/bin/sh\necho '<nvidia_smi_log>{CARDS}</nvidia_smi_log>'"
    setup = [f"mkdir -p /dev/infiniband; for x in {DEVICES}; do mknod -m 666 $x c 1 5; done"]
    pool.group("found", files=[program], preCommands=setup, features=["found"])
    pool.group("sliced", gpus={"count": 2, "type": "a100_1g.10gb"}, preCommands=setup)
    found = [h.settled(name) or h.hosts_in(name)[0] for name in ("found", "sliced")]
    yield found
    for host in found:
        h.on(host, f"rm {DEVICES}; rmdir /dev/infiniband")


def test_undeclared_gpus_are_offered_and_ranks_on_one_node_see_each_others(nodes):
    assert h.slurm(f"sinfo -h -n {nodes[0]} -o %G") == f"gpu:{TYPE}:2"
    assert (
        h.slurm(f"srun --gres=gpu:{TYPE}:1 env | grep -E '^[A-Z_]+_DEVICES='", "lab1")
        == "CUDA_VISIBLE_DEVICES=0"
    )
    together = indexed.GANG | {"slurm.sluice.dev/ntasks-per-node": "2"}
    h.apply(indexed.job("ranks", 2, SEEN, together, resources={"limits": {"nvidia.com/gpu": 1}}))
    logs = [indexed.log(body).split() for body in indexed.pods_of("ranks", 2, "Succeeded")]
    assert [words[:2] for words in logs] == [[f"{n}", "CUDA_VISIBLE_DEVICES=0,1"] for n in (0, 1)]
    assert logs[0][2:] == logs[1][2:] and logs[0][2].startswith(nodes[0])


def test_a_pod_and_a_plain_job_each_get_a_slice(nodes):
    plain = h.Gate("--gres=gpu:a100_1g.10gb:1").wait("RUNNING")
    manifest = h.shell("slice", SEEN, resources={"limits": {"nvidia.com/mig-1g.10gb": 1}})
    assert h.output_of(manifest) == "CUDA_VISIBLE_DEVICES=1\n"
    assert h.slurm(f"squeue -h -t all -j {h.job_of(h.get('pod', 'slice'))} -o %N") == nodes[1]
    plain.open()


def test_a_container_gets_the_fabrics_devices_and_the_admins_libraries(nodes):
    script = """head -c2 /dev/infiniband/uverbs0 /dev/cxi0 -q | wc -c; ulimit -l; ulimit -Hl
        IFS=:; for folder in $LD_LIBRARY_PATH; do ls $folder; done; hostname -i"""
    container = {
        "resources": {"limits": {"rdma/hca_shared_devices_a": 1}},
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
        "spec": {"nodeSelector": {"feature.sluice.dev/found": "true"}},
    }
    h.pod_policy(hostLibraries=["/usr/lib/absent.so", "/usr/lib/x86_64-linux-gnu/libzstd.so.1"])
    try:
        lines = h.output_of(h.shell("fabric", script, **container)).split()
    finally:
        h.pod_policy(hostLibraries=None)
    # What slurmd's unit asks for, as far as the lab's own limit allows.
    most = h.slurm(f"srun -w {nodes[0]} bash -c 'ulimit -Hl'", "lab1")
    assert lines == ["4", most, most, "libzstd.so.1", h.get("pod", "fabric")["status"]["hostIP"]]
