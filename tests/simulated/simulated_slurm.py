"""A simulated Slurm, as a back end for the real bridge. It answers at once, and runs nothing.

A job takes one processor. In place of its runner, this writes the journal that a runner would.
"""

import collections
import dataclasses
import json
import pathlib

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import formats
from slurm_bridge.slurm import interface, parsing
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Refusal

PARTITION = "batch"


class SimulatedSlurm(interface.Slurm):
    def __init__(self):
        self.budget = Budget()
        self.by_name, self.by_id, self.options = {}, {}, {}
        self._free, self._waiting = collections.deque(), collections.deque()

    def add_nodes(self, addresses, cpus, reason=""):
        for name, address in addresses.items():
            node = pb.Node(name=name, address=address, cpus=cpus, memory_mib=16384, weight=1)
            node.partitions.append(PARTITION)
            node.states.extend(["IDLE", "DRAIN"] if reason else ["IDLE"])
            node.reason, self.by_name[name] = reason, node
        self._free.extend(name for name in addresses for _ in range(cpus))

    def end(self, job_id):
        """Return the jobs that start in its place."""
        job = self.by_id[job_id] = dataclasses.replace(self.by_id[job_id], state="COMPLETED")
        self._journal(job, ended=True)
        self._free.append(job.nodes[0])
        return self._schedule()

    def _schedule(self):
        started = []
        while self._free and self._waiting:
            job_id, node = self._waiting.popleft(), self._free.popleft()
            running = {"state": "RUNNING", "reason": "None", "nodes": (node,), "node_list": node}
            self.by_id[job_id] = dataclasses.replace(self.by_id[job_id], **running)
            self._journal(self.by_id[job_id], ended=False)
            started.append(job_id)
        return started

    def _journal(self, job, *, ended):
        path = pathlib.Path(self.options[job.id]["chdir"], formats.JOURNAL)
        now = formats.timestamp()
        since = json.loads(path.read_text())["startedAt"] if ended else now
        with path.open("a") as journal:
            print(json.dumps(_report(job.nodes[0], since, now if ended else "")), file=journal)

    async def backend(self):
        return pb.Backend(name="Simulated")

    async def version(self):
        return "simulated"

    async def jobs(self, *, everyones=False):
        return list(self.by_id.values())

    async def recorded_states(self, ids):
        return {}

    async def min_job_age(self):
        return float("inf")

    async def max_array_size(self):
        return 0

    async def nodes(self):
        return list(self.by_name.values())

    async def partitions(self):
        return [pb.Partition(name=PARTITION, is_default=True, state="UP")]

    async def submit(self, account, options, script):
        job_id = str(len(self.by_id) + 1)
        self.options[job_id] = options
        self.by_id[job_id] = parsing.Job(
            job_id, account.name, "PENDING", "Resources", (), 0, options["job-name"], (PARTITION,)
        )
        self._waiting.append(job_id)
        self._schedule()
        return job_id

    async def cancel(self, account, job_name, only_if_pending, tasks=()):
        for job in list(self.by_id.values()):
            if job.name != job_name or job.ended or (only_if_pending and job.state != "PENDING"):
                continue
            self.by_id[job.id] = dataclasses.replace(job, state="CANCELLED")
            self._free.extend(job.nodes)
            if job.state == "PENDING":
                self._waiting.remove(job.id)
        self._schedule()

    async def alert(self, account, job_name, tasks=()):
        """The runner would stop its containers, and end."""
        for job in list(self.by_id.values()):
            if (job.name, job.state) == (job_name, "RUNNING"):
                self.end(job.id)

    async def drain(self, node, reason):
        self.by_name[node].states[:], self.by_name[node].reason = ["IDLE", "DRAIN"], reason

    async def undrain(self, node):
        self.by_name[node].states[:], self.by_name[node].reason = ["IDLE"], ""

    async def queued_features(self):
        return set()

    async def create_placeholder(self, name, spare):
        self.by_name[name] = pb.Node(name=name, states=["FUTURE"], cpus=spare.cpus)

    async def delete_node(self, node):
        del self.by_name[node]

    async def _not_simulated(self, *_):
        raise Refusal("The simulated Slurm cannot do that.")

    start_step = describe = evict = set_down = set_reason = _not_simulated


def _report(node, started_at, finished_at):
    state = {"running": {"startedAt": started_at}}
    if finished_at:
        ending = {"exitCode": 0, "reason": "Completed", "finishedAt": finished_at}
        state = {"terminated": state["running"] | ending}
    container = {"state": state, "lastState": {}, "restartCount": 0}
    container |= dict.fromkeys(("started", "ready"), not finished_at)
    told = {
        "Pulled": 'Container image "lab.test/python:3" already present on machine',
        "Created": "Created container: main",
        "Started": "Started container main",
    }
    usual = {"container": "main", "warning": False, "count": 1, "lastAt": started_at}
    return {
        "version": formats.VERSION,
        "node": node,
        "startedAt": started_at,
        "requeues": 0,
        "prepared": True,
        "network": {"port": 40000, "addressed": True, "calling": False},
        "outcome": "Succeeded" if finished_at else None,
        "reason": "",
        "message": "",
        "containers": {"main": container | {"imageID": f"lab.test/python@sha256:{'0' * 64}"}},
        "events": [usual | {"reason": reason, "message": text} for reason, text in told.items()],
    }
