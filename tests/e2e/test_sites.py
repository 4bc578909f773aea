"""One Slurm cluster in two sites, with a link between them that is watched and cut."""

import contextlib
import json
import secrets
import time

import pytest

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.remote import agents
from sluice.lab import commands, layout, services, sites
from tests.e2e import capturing
from tests.e2e import harness as h

# Longer than Slurm's own SlurmdTimeout, and than a WireGuard session lasts.
CUT_SECONDS = 330
ANYWHERE = "--constraint=sluice.any-site"
TRACES = """
    ls -d /var/lib/sluice/mesh /etc/systemd/system/sluice-mesh* /sys/class/net/sluice-* \
      /etc/systemd/system/*.wants/sluice-mesh* 2>/dev/null || true
    (ip rule; ip route show table all) | grep 7583 || true
    pgrep -x wireguard-go || true
"""


def address(host):
    return layout.host_address(int(host.removeprefix("host-")))


def nodes_in(site):
    nodes = h.hosts_in("hpc-compute")
    return sorted(node for node in nodes if (node in sites.far_hosts()) == (site == "far"))


def grow_to(far_nodes):
    """It never shrinks the group, as Cluster API might then remove a near node."""
    h.scale("hpc-compute", len(nodes_in("near")) + max(far_nodes, len(nodes_in("far"))))
    h.settled("hpc-compute")
    for site in ("near", "far"):
        for node in nodes_in(site):
            wanted = {"idle", f"sluice.site-{site}"}
            shown = f"sinfo -h -n {node} -o %T,%f"
            h.until(f"{node} to serve", lambda: wanted <= set(h.slurm(shown).split(",")))  # noqa: B023


def dismiss(*hosts):
    for host in hosts:
        h.run("annotate", "machine", h.machine_on(host), f"{names.DELETE_MACHINE_ANNOTATION}=yes")
    h.scale("hpc-compute", len(h.hosts_in("hpc-compute")) - len(hosts))


def until_meshed(*hosts):
    for host in hosts:
        h.until_condition("host", host, "Meshed", status="True")


def until_unmeshed(*hosts):
    h.until("the tunnels to go", lambda: all("mesh" not in s["status"] for s in h.items("hosts")))
    assert {h.on(host, TRACES) for host in hosts} == {""}


def greeted(source, target):
    """Whether a new TCP connection gets an answer."""
    script = f"import socket; print(socket.create_connection(('{target}', 22), 1).recv(4))"
    return "SSH-" in h.on(source, f'python3 -c "{script}" 2>/dev/null || true')


class Work:
    """A job whose step runs on all its nodes until it is let go, and is never run again."""

    def __init__(self, site, options):
        self._name = f"work-{secrets.token_hex(4)}"
        path = f"/shared/{self._name}"
        step = f"touch {path}.$(hostname -s); until [ -e {path}-end ]; do sleep 0.5; done"
        (layout.SHARED / f"{self._name}-script").write_text(f"#!/bin/sh\nsrun sh -c '{step}'\n")
        options += f" --no-requeue --constraint=sluice.site-{site} -o /dev/null"
        self.id = h.slurm(f"sbatch --parsable {options} {path}-script", "lab1")
        count = int(h.slurm(f"squeue -h -j {self.id} -o %D"))
        h.until("the job's step", lambda: len(self.nodes()) == count)

    def nodes(self):
        return sorted(path.suffix[1:] for path in layout.SHARED.glob(f"{self._name}.*"))

    def end(self):
        (layout.SHARED / f"{self._name}-end").touch()

    def wait(self, state):
        h.until(f"job {self.id} to be {state}", lambda: h.job_state(self.id) == state, 120)


@contextlib.contextmanager
def link_cut():
    h.sluice("lab", "sites", "--cut")
    try:
        assert not greeted(h.controller(), nodes_in("far")[0])
        yield
    finally:
        h.sluice("lab", "sites", "--restore")


@pytest.fixture(scope="module")
def frames():
    """All that crosses the link, from before the first far node joins until the last has left."""
    h.sluice("lab", "sites")
    far, near = sites.far_hosts(), [h.controller(), *nodes_in("near")]
    try:
        with capturing.link() as captured:
            try:
                yield captured
            finally:
                h.slurm("scancel --user=lab1")
                dismiss(*nodes_in("far"))
                h.until("the far Hosts to be free", lambda: set(far) <= set(h.free_hosts()))
        assert capturing.strays(f for f in captured if not capturing.is_refusal(f)) == []
        until_unmeshed(*far, *near)
    finally:
        h.sluice("lab", "sites", "--undo")
        h.until("the features to go", lambda: all(map(h.has_profile_features, near[1:])))


def test_the_program_loads_on_python_3_9(python, tmp_path):
    (tmp_path / "program.pyz").write_bytes(agents.archive())
    with pytest.raises(SluiceError, match="Give one of: guard"):
        commands.run(python, "-I", "-S", tmp_path / "program.pyz")


@pytest.mark.slow
def test_a_running_job_is_switched_into_the_tunnel_and_out_again():
    first, second = nodes = nodes_in("near")
    beats = layout.SHARED / f"beats-{secrets.token_hex(4)}"
    # The second node's output reaches the file through srun's connection from the first.
    step = f"until [ -e /shared/{beats.name}-end ]; do hostname -s; sleep 0.1; done"
    job = h.slurm(f"sbatch --parsable -N2 -o {beats.name} --wrap \"srun sh -c '{step}'\"", "lab1")

    def beats_on():
        count = beats.read_text().count(second)
        h.until("more output", lambda: beats.read_text().count(second) > count + 3)

    h.until("the job's output", beats.exists)
    beats_on()
    try:
        h.apply(h.thing("Site", "annex", "sluice.dev/v1alpha1", spec={"wireguard": {}}))
        h.patch("host", second, {"spec": {"site": "annex"}})
        until_meshed(*nodes)
        assert "dev sluice-wg" in h.on(second, f"ip route get {address(first)}")
        beats_on()
    finally:
        h.patch("host", second, {"spec": {"site": None}})
        h.delete("sites", "--selector=test=e2e")
        until_unmeshed(h.controller(), *nodes)
    beats_on()
    beats.with_name(f"{beats.name}-end").touch()
    h.until("the job to end", lambda: h.job_state(job) == "COMPLETED")


def test_a_job_runs_across_sites_and_the_link_carries_only_wireguard(frames):
    grow_to(1)
    nodes, word = nodes_in("near") + nodes_in("far"), secrets.token_hex(16)
    before = len(frames)
    output = h.slurm(f"srun -N3 {ANYWHERE} sh -c 'echo $(hostname -s) {word}'", "lab1")
    assert sorted(output.splitlines()) == sorted(f"{node} {word}" for node in nodes)
    assert {address(h.controller()), address(nodes[-1])} <= capturing.senders(frames[before:])
    assert capturing.strays(frames) == []
    assert word.encode() not in b"".join(frames)

    until_meshed(h.controller(), *nodes)
    (worker,) = h.hosts_in("cloud-workers")
    assert h.on(worker, TRACES) == "", "it is another cluster's"
    assert len(h.on(nodes[-1], "wg show sluice-wg peers").split()) == 3
    private_key = h.on(nodes[-1], "cat /var/lib/sluice/mesh/private-key")
    seen = json.dumps([h.items("hosts"), h.items("events")])
    assert private_key not in seen + services.log_file("manager").read_text()


@pytest.mark.slow
def test_a_host_joins_without_disturbing_a_job_and_jobs_keep_to_their_site(frames):
    grow_to(1)
    spanning = h.Gate(f"-N3 {ANYWHERE} --no-requeue").wait("RUNNING")
    (old,) = nodes_in("far")
    tunnel = "systemctl show -p InvocationID sluice-mesh; wg show sluice-wg public-key"
    before = [h.on(host, tunnel) for host in (h.controller(), old)]
    h.scale("hpc-compute", 4)
    h.settled("hpc-compute")
    assert [h.on(host, tunnel) for host in (h.controller(), old)] == before
    spanning.open()
    spanning.wait("COMPLETED")
    grow_to(2)

    near, far = nodes_in("near"), nodes_in("far")
    held = h.slurm("srun -N2 --constraint=sluice.site-far hostname -s", "lab1")
    assert sorted(held.split()) == far
    blocker = h.Gate(f"--exclusive -w {near[0]}").wait("RUNNING")
    assert sorted(h.slurm("srun -N2 hostname -s", "lab1").split()) == far
    blocker.open()


@pytest.mark.slow
def test_a_tunnel_passes_firewalld(frames):
    grow_to(1)
    node, controller = nodes_in("far")[0], h.controller()
    h.on(node, "systemctl start firewalld")
    try:
        h.on(node, "systemctl restart sluice-mesh")
        assert {"51820/udp", "sluice-wg"} <= set(h.on(node, "firewall-cmd --list-all").split())
        h.until("the tunnel", lambda: greeted(controller, node))
    finally:
        h.on(node, "systemctl stop firewalld")


@pytest.mark.slow
@pytest.mark.promise
def test_a_dead_tunnel_drops_traffic_and_returns_at_boot_without_the_manager(frames):
    grow_to(2)
    node, controller = nodes_in("far")[0], h.controller()
    services.kill("manager")
    try:
        h.on(node, "systemctl stop sluice-mesh sluice-mesh-guard")
        assert not greeted(node, controller) and not greeted(controller, node)
        # A lab host's network namespace outlives its boot, as a real machine's state does not.
        h.on(node, "ip rule delete priority 7583; ip route flush table 7583")
        boot = h.on(node, "cat /proc/sys/kernel/random/boot_id; systemctl --no-block reboot")
        h.until("a new boot", lambda: h.on(node, "cat /proc/sys/kernel/random/boot_id") != boot)
        h.until("the tunnel", lambda: greeted(controller, node))
    finally:
        services.resume("manager")
    assert capturing.strays(frames) == []


@pytest.mark.slow
@pytest.mark.promise
@pytest.mark.timeout(CUT_SECONDS + 400)
def test_a_long_cut_ends_no_job_within_a_site_and_frees_no_busy_host(frames):
    grow_to(2)
    assert h.slurm("scontrol show config | grep SlurmdTimeout").split()[2] == "3600"
    near, far, short = Work("near", "-N2"), Work("far", "-N2"), Work("far", "-N1")
    assert (near.nodes(), far.nodes()) == (nodes_in("near"), nodes_in("far"))
    busy, leaving = near.nodes() + far.nodes(), far.nodes()[-1]
    claims = [h.get("host", host)["spec"]["claim"] for host in busy]

    with link_cut():
        ends = time.monotonic() + CUT_SECONDS
        short.end()
        dismiss(leaving)

        def outlasted():
            assert [h.job_state(job.id) for job in (near, far)] == ["RUNNING", "RUNNING"]
            assert [h.get("host", host)["spec"].get("claim") for host in busy] == claims
            return time.monotonic() > ends

        commands.wait_for("the cut to have lasted", outlasted, CUT_SECONDS + 60, longest_pause=5)
        h.until_condition("host", leaving, "Meshed", reason="PeersSilent")
        h.until_condition("machine", h.machine_on(leaving), names.DRAINED_CONDITION, status="False")

    short.wait("COMPLETED")
    for job in (near, far):
        assert h.job_state(job.id) == "RUNNING"
        job.end()
        job.wait("COMPLETED")
    h.until("the Host to be free once it is idle", lambda: leaving in h.free_hosts())
    assert h.on(leaving, TRACES) == ""
    h.settled("hpc-compute")


@pytest.mark.slow
@pytest.mark.promise
def test_beyond_slurmd_timeout_slurm_gives_a_job_up_but_its_host_is_kept(frames):
    """The other far node is idle, and must serve again once the link is back."""
    grow_to(2)
    h.plane(settings={"SlurmdTimeout": 10})
    try:
        job = Work("far", "-N1")
        (node,) = job.nodes()
        with link_cut():
            job.wait("NODE_FAIL")
            dismiss(node)
            h.until_condition("host", node, reason="JobsRunning")
        job.end()
        h.until("the Host to be free once it is idle", lambda: node in h.free_hosts(), 150)
        h.settled("hpc-compute")
    finally:
        h.plane(settings={"SlurmdTimeout": None, "MessageTimeout": None})
