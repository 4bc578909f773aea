"""Work stays within a site. The sites here are only names: test_sites.py parts them for real."""

import pytest

from tests.e2e import harness as h


def put(host, site):
    h.patch("host", host, {"spec": {"site": site}})
    feature = f"sluice.site-{site}"
    h.until(feature, lambda: feature in h.slurm("cat /etc/slurm/sluice-sites").split())
    h.until(feature, lambda: feature in h.slurm(f"sinfo -h -n {host} -o %f").split(","))


def has_script():
    return "lua" in h.slurm("scontrol show config | grep JobSubmitPlugins")


@pytest.fixture(scope="module")
def nodes():
    north, south = sorted(h.hosts_in("hpc-compute"))
    h.apply(*(h.thing("Site", name, "sluice.dev/v1alpha1") for name in ("north", "south")))
    try:
        put(north, "north")
        put(south, "south")
        h.until("the submit script", has_script)
        yield north, south
    finally:
        for host in (north, south):
            h.patch("host", host, {"spec": {"site": None}})
        h.delete("sites", "--selector=test=e2e")
        h.until("the script to go", lambda: not has_script())
        h.until("the features to go", lambda: all(map(h.has_profile_features, (north, south))))


def test_a_job_and_a_pod_are_held_to_their_site(nodes):
    for host, site in zip(nodes, ("north", "south"), strict=True):
        assert h.slurm(f"srun --constraint=sluice.site-{site} hostname -s", "lab1") == host
    selector = {"nodeSelector": {"site.sluice.dev/south": "true"}}
    job = h.job_of(h.finish(h.pod("southern", "true", spec=selector)))
    assert h.slurm(f"squeue -h -t all -j {job} -o '%N %f'") == f"{nodes[1]} sluice.site-south"
    labels = h.get("node", f"hpc-node-{nodes[1]}")["metadata"]["labels"]
    assert labels["sluice.dev/site"] == "south"


def test_a_range_of_nodes_is_kept_within_a_site(nodes):
    job = h.slurm("sbatch --parsable --hold --nodes=1-2 --wrap true", "lab1")
    constraint = h.slurm(f"squeue -h -j {job} -o %f; scancel {job}")
    assert constraint.endswith("sluice.site-north|sluice.site-south]")


def test_a_job_spans_sites_only_if_it_says_so(nodes):
    options = ("-N2", "-N2 --constraint='(compute&compute)|compute'")
    waiting = [h.Gate(option) for option in options]
    anywhere = "srun -N2 --constraint=sluice.any-site hostname -s"
    assert sorted(h.slurm(anywhere, "lab1").split()) == list(nodes)
    assert [h.job_state(job.id) for job in waiting] == ["PENDING", "PENDING"]

    put(nodes[1], "north")
    for job in waiting:
        job.wait("RUNNING").open()
    put(nodes[1], "south")
