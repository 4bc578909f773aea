"""First work for hosts that are about to arrive on one side: it waits, and leaves a mark."""

from sluice.lab import layout
from tests.e2e import harness as h

SLURM, KUBERNETES = "hpc-compute", "cloud-workers"
# Each prints what is on a host of that side, and nothing on any other.
TRACES = {
    SLURM: """set +e; exec 2>/dev/null
        pgrep -l 'slurm|munge'; pgrep -lu lab1; grep -l Sluice /etc/slurm/*
        ls -d /etc/munge/* /opt/sluice /var/lib/sluice/slurm /tmp/job /dev/shm/job
        ls /etc/sluice | grep -v undo.d  # A worker has undo scripts too, for its firewall.
        grep -rl 6818 /etc/firewalld; true""",
    KUBERNETES: """set +e; exec 2>/dev/null
        pgrep -l 'kubelet|containerd|pause'; grep -E 'kubelet|/containerd/|netns' /proc/mounts
        ls -d /etc/kubernetes/*.conf /etc/kubernetes/pki/* /var/lib/kubelet/* /var/lib/cni/*
        ip -brief link | grep -E '^(cni0|veth|vxlan|sluice0)'
        iptables-save | grep -E 'KUBE-|CNI-|cali-|MASQUERADE'
        grep -rl 10250 /etc/firewalld; true""",
}
_MARKS = layout.SHARED / "first-work"


def arrange(count):
    """Put exactly `count` hosts in Slurm and none in Kubernetes. Return their names."""
    h.scale(KUBERNETES, 0)
    h.scale(SLURM, count)
    h.settled(KUBERNETES)
    h.settled(SLURM)
    return h.hosts_in(SLURM)


def submit(side, hosts):
    _MARKS.mkdir(exist_ok=True)
    _MARKS.chmod(0o777)
    for mark in _MARKS.iterdir():
        mark.unlink()
    if side == SLURM:
        # Each job keeps its node until all have started, so every host gets one.
        script = "touch first-work/$(hostname -s); until [ -e first-work/end ]; do sleep 0.2; done"
        h.slurm(f"sbatch -a 1-{len(hosts)} --exclusive -o /dev/null --wrap '{script}'", "lab1")
        return
    for host in hosts:
        spec = {
            "runtimeClassName": None,
            "nodeSelector": {"kubernetes.io/hostname": h.node_of(host)},
            "volumes": [{"name": "marks", "hostPath": {"path": "/shared/first-work"}}],
        }
        mounts = [{"name": "marks", "mountPath": "/marks"}]
        h.apply(h.pod(f"first-{host}", "touch", f"/marks/{host}", spec=spec, volumeMounts=mounts))


def started(hosts):
    """Wait for the work, and return when it began on each host."""
    h.until("the first work", lambda: all((_MARKS / host).exists() for host in hosts), 180)
    return {host: (_MARKS / host).stat().st_mtime for host in hosts}


def clear(hosts):
    """Leave the hosts idle, with their moves ended."""
    (_MARKS / "end").touch()
    h.run("delete", "pods", "--selector=test=e2e")
    h.until("an empty queue", lambda: not h.slurm("squeue -h"))
    h.until("the moves to end", lambda: all("move" not in h.get("host", n)["spec"] for n in hosts))
