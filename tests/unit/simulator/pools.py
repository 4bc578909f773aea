"""Small made-up snapshots: hosts of four CPUs, which both `hpc` and `web` accept."""

from balancer.model import Group, Host, Policy, Running, Side, Size, Snapshot, State, Work

NOW = 1_800_000_000.0
ROOM = Size(4000, 8192, pods=110)
SIDES = {"hpc": Side.SLURM, "web": Side.KUBERNETES, "gpu": Side.SLURM}


def busy(name, group, seconds, **fields):
    """A host that one job fills, for this long."""
    fields = {"state": State.SERVING, "used": ROOM, "jobs": 1, "free_at": NOW + seconds} | fields
    return Host(name, group=group, **fields)


def free(name, state=State.FREE, **fields):
    return Host(name, state, **fields)


def work(name, hosts, group="hpc", cpu=4000, **fields):
    fields = {"since": NOW, "duration": 600} | fields
    return Work(name, SIDES[group], Size(cpu), {group: frozenset(hosts)}, **fields)


def snapshot(hosts, waiting=(), groups=("hpc", "web"), now=NOW, **policy):
    offers = {host.name: ROOM for host in hosts}
    running = {
        h.name: [Running(f"on {h.name}", h.used, ends_at=h.free_at)] for h in hosts if h.jobs
    }
    terms = [Group(name, SIDES[name], offers, maximum=len(hosts)) for name in groups]
    return Snapshot(now, terms, hosts, waiting, running, Policy(**policy))
