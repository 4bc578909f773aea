"""The real reconciler of pods, between a fake API server and a fake bridge."""

import asyncio
import copy
import json

from sluice.core import names
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources import kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from tests.support import merged
from tests.unit import builders
from tests.unit.fake_api import FakeApi
from vkubelet.bridges.links import Link
from vkubelet.bridges.placements import Placements
from vkubelet.nodes import virtual
from vkubelet.pods.reconciler import PodReconciler

BRIDGE = Key("default", "hpc")
PARTITION, MACHINE = "hpc-partition-p", "hpc-node-n"


class FakeBridge:
    """As the real one, it tells of a record also when it then refuses the job."""

    host = "bridge.test"

    def __init__(self, link):
        self._link, self.error, self.tries, self.cancelled = link, None, 0, []
        # An image that is not named here is ready.
        self.images, self.pulls = {}, []

    async def pull(self, request):
        self.pulls.append(request)
        await asyncio.sleep(0)
        return self.images.get(json.loads(request.order)["image"], pb.PullState())

    async def submit(self, request):
        self.tries += 1
        record = pb.Pod(uid=request.uid, namespace=request.namespace, name=request.name)
        self._link._absorb(pb.Update(pods=[record]))
        if self.error:
            self._link._absorb(pb.Update(forgotten_pods=[record.uid]))
            raise self.error
        if not request.stage:
            record.job.id, record.job.state = "1", "PENDING"
        return record

    async def cancel(self, uid, grace_seconds):
        self.cancelled.append(uid)

    async def cancel_queued(self, uids):
        self.cancelled += uids

    async def revise(self, *_):
        pass

    def tell(self, uid, report=None, **job):
        record = self._link.pods[uid]
        record.job.MergeFrom(pb.Job(**job))
        record.report = json.dumps(report).encode() if report else b""
        self._link._absorb(pb.Update(pods=[record]))


class FakeKubelet:
    def __init__(self):
        self.api, links = FakeApi(), {}
        self.runtime = Runtime(self.api, Scope())
        pods = self.reconciler = PodReconciler(self.runtime, Placements(self.runtime, links))
        link = links[BRIDGE] = Link(BRIDGE, "owner", None, pods.record_changed)
        self.bridge = link._client = FakeBridge(link)
        link.connected = True
        bridge = SlurmBridge.model_validate(self.set_policy(accounts={"*": "ada"}))
        cluster = pb.Cluster(nodes=[{"name": "n"}], partitions=[{"name": "p"}])
        for node in virtual.desired(bridge, cluster, ""):
            metadata = {"name": node.name, "uid": node.name, "labels": node.labels}
            self.put(kinds.NODE, {"metadata": metadata | {"annotations": node.annotations}})

    async def __aenter__(self):
        for queue in self.runtime._queues:
            queue.start()
        return self

    async def __aexit__(self, *_):
        for queue in self.runtime._queues:
            await queue.stop()

    def put(self, kind, body):
        """Store it, and tell the cache as a watch would."""
        body = self.api.put(kind.plural, body)
        self.api.on_write(kind, copy.deepcopy(body))
        return body

    def set_policy(self, **policy):
        spec = {"endpoints": [{"host": "h", "port": 1}], "tlsSecretRef": {"name": "s"}}
        metadata = BRIDGE._asdict() | {"uid": "bridge"}
        return self.put(SlurmBridge.KIND, {"metadata": metadata, "spec": spec | {"pods": policy}})

    def add_owner(self, kind, metadata=(), **spec):
        """Return a reference to it."""
        group = "batch" if kind == "Job" else "apps"
        own = builders.pod()["metadata"] | {"name": "owner", "uid": "owner", **dict(metadata)}
        body = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": own}
        self.api.put(f"{kind.lower()}s", body | {"spec": {"parallelism": 1} | spec})
        return body | {"name": "owner", "uid": "owner", "controller": True}

    def add_pod(self, name, *owners, spec=(), metadata=(), status=(), **container):
        placed = {"runtimeClassName": "slurm", "nodeName": PARTITION, **dict(spec)}
        own = {"name": name, "uid": name, "ownerReferences": list(owners), **dict(metadata)}
        pod = merged(builders.pod(placed, **container), {"metadata": own, "status": dict(status)})
        self.put(kinds.POD, pod)

    def pod(self, name):
        return self.api.objects["pods", name]

    async def settle(self):
        """Until only timers are left."""
        for _ in range(10_000):
            await asyncio.sleep(0)
            if not any(queue._tasks for queue in self.runtime._queues):
                return
        raise AssertionError("The reconciler does not come to rest.")


def shown(pod):
    return pod["status"]["phase"], pod["status"].get("reason")


def has_job(pod):
    return names.JOB_ID_ANNOTATION in pod["metadata"].get("annotations", {})
