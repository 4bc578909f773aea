"""Scaling Slurm up and down, on prepared and on stock hosts."""

import pytest

from sluice.core.errors import SluiceError
from tests.e2e import harness as h
from tests.e2e import pool

STOCK = "host-5"


@pytest.fixture(scope="module")
def stock_host(demo_clusters):
    h.reimage(STOCK, stock=True)
    yield
    pool.arrange()
    h.reimage(STOCK, stock=False)


def test_scaling_up_adds_nodes_and_a_stock_host_installs_its_packages(stock_host):
    assert h.on(STOCK, "command -v slurmd apptainer munged || true") == ""
    h.scale("hpc-compute", 4)
    h.settled("hpc-compute")
    hosts = sorted(h.hosts_in("hpc-compute"))
    h.until("four idle nodes", lambda: h.slurm_nodes() == dict.fromkeys(hosts, "idle"))
    assert sorted(h.slurm("srun -N4 hostname -s", "lab1").split()) == hosts
    assert STOCK in hosts
    assert "apptainer version" in h.slurm(f"srun -w {STOCK} apptainer --version", "lab1")


@pytest.mark.pool(compute=4)
def test_scaling_down_waits_for_the_job_even_while_slurmctld_is_stopped():
    hosts = h.hosts_in("hpc-compute")
    job = h.Gate(f"-N{len(hosts)}").wait("RUNNING")
    h.scale("hpc-compute", 1)

    def waiting(text):
        messages = [h.condition(m, "SlurmDrained").get("message", "") for m in h.items("machines")]
        return sum(text in message for message in messages) == len(hosts) - 1

    h.until("the Machines to wait for the job", lambda: waiting(f"job {job.id} (lab1"))
    assert list(h.slurm_nodes().values()).count("draining") == len(hosts) - 1

    h.slurm("systemctl stop slurmctld")
    h.until("the Machines to say that they do not know", lambda: waiting("It is not known"))
    assert not h.free_hosts() and len(h.hosts_in("hpc-compute")) == len(hosts)
    assert h.slurm("systemctl is-active slurmctld || true") == "inactive"
    h.slurm("systemctl start slurmctld")
    h.until("the Machines to wait for the job again", lambda: waiting(f"job {job.id} (lab1"))
    assert h.job_state(job.id) == "RUNNING"
    job.open()
    h.settled("hpc-compute")
    assert h.job_state(job.id) == "COMPLETED"
    (kept,) = h.hosts_in("hpc-compute")
    h.until_nodes([kept])
    for host in set(hosts) - {kept}:
        h.until(f"{host} to be free", lambda host=host: host in h.free_hosts())
        assert h.residue(host) == ""
        assert not h.exists("node", f"hpc-node-{host}")


@pytest.mark.pool(compute=0)
def test_a_job_that_needs_more_hosts_than_slurm_holds_waits_for_them():
    h.until_nodes([])
    large, fitting = h.Gate("-N4").wait("PENDING"), h.Gate("-N2").wait("PENDING")
    with pytest.raises(SluiceError, match="Batch job submission failed"):
        h.Gate("-N6")
    h.slurm(f"scancel {large.id}")
    h.scale("hpc-compute", 2)
    fitting.wait("RUNNING").open()
