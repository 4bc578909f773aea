"""A small pool with the demo's groups."""

import datetime

from balancer.model import Group, Host, Running, Side, Size, Snapshot, State, Work
from tests.support import ROOT

EXAMPLES = ROOT / "examples" / "rules"
BATCH, WEB = "hpc-compute", "cloud-workers"


def moment(text):
    return datetime.datetime.fromisoformat(text).timestamp()


MONDAY_NOON = moment("2027-01-11T12:00Z")


def pool(hosts, waiting=(), *, now=MONDAY_NOON, user="lab1", minimum=0, **rest):
    """Hosts whose names begin with gpu have one."""
    offers = {h.name: Size(4000, 8192, int(h.name.startswith("gpu")), 110) for h in hosts}
    groups = [
        Group(BATCH, Side.SLURM, offers, minimum, 9),
        Group(WEB, Side.KUBERNETES, offers, 0, 9),
    ]
    anywhere = {WEB: frozenset(offers)}
    running = {
        h.name: [Running(f"on {h.name}", h.used, user, where=anywhere)] for h in hosts if h.jobs
    }
    return Snapshot(now, groups, hosts, waiting, running, **rest)


def free(name, **rest):
    return Host(name, State.FREE, switchable=True, **rest)


def serving(name, group, cpus=0, **rest):
    used = Size(cpus * 1000)
    return Host(name, State.SERVING, group, used=used, jobs=min(cpus, 1), switchable=True, **rest)


def job(name, hosts, user="lab1", since=MONDAY_NOON, **rest):
    where = {BATCH: frozenset(host.name for host in hosts)}
    return Work(name, Side.SLURM, Size(4000, 1024), where, user=user, since=since, **rest)
