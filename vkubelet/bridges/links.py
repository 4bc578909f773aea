"""The live connection to one bridge, and what it has told us."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Sequence

from sluice.core.resources.kinds import Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.client import BridgeError, Client
from vkubelet.bridges.routes import LoginNeeded, Route
from vkubelet.mapping import architectures
from vkubelet.translation import gpus

# The bridge sends something every 5 s, so a longer silence is a dead connection.
_SILENCE_SECONDS = 20
# A connection that ends sooner counts as a failure, so a bridge that crashes is backed off from.
_STEADY_SECONDS = 60
log = logging.getLogger(__name__)


class Link:
    def __init__(
        self,
        key: Key,
        owner: str,
        on_cluster: Callable[[Key], None],
        on_pod: Callable[["Link", pb.Pod], None],
    ) -> None:
        self.key = key
        self.owner = owner
        # Both outlast an outage.
        self.cluster = pb.Cluster()
        self.pods: dict[str, pb.Pod] = {}
        self._gpu_types: dict[str, set[str]] = {}
        self._machines: dict[str, list[str]] = {}
        self._unfit: dict[tuple[str, tuple[str, ...]], str] = {}
        # Whether the last pod that was to have its own address could not.
        self.lacks_namespaces = False
        # The grace period of each pod whose job has been told to stop.
        self._cancelled: dict[str, int] = {}
        # None until the first attempt has succeeded or failed.
        self.connected: bool | None = None
        self._client: Client | None = None
        self._failure = "The virtual kubelet is still connecting to the bridge"
        # The reason, while only a person can mend the failure.
        self.login_needed = ""
        self._on_cluster = on_cluster
        self._on_pod = on_pod
        self.routes: Sequence[Route] = ()
        self._task: asyncio.Task[None] | None = None

    @property
    def outage(self) -> str:
        """Why Slurm cannot be used now, or nothing."""
        return self.cluster.error if self.connected else self._failure

    @property
    def client(self) -> Client:
        if self._client is None:
            raise BridgeError(self._failure)
        return self._client

    def gpu_types(self, partition: str) -> set[str]:
        """Remembered, or each new pod would look at every node."""
        if partition not in self._gpu_types:
            self._gpu_types[partition] = gpus.types_in(self.cluster, partition)
        return self._gpu_types[partition]

    def machines(self, partitions: str) -> list[str]:
        if partitions not in self._machines:
            self._machines[partitions] = architectures.machines(self.cluster, partitions)
        return self._machines[partitions]

    def unfit(self, partitions: str, machines: tuple[str, ...]) -> str:
        if (key := (partitions, machines)) not in self._unfit:
            self._unfit[key] = architectures.unfit(self.cluster, *key)
        return self._unfit[key]

    def note(self, record: pb.Pod | None) -> None:
        """Take the answer to a submission, unless the stream has brought something newer."""
        if record and not (record.uid in self.pods and self.pods[record.uid].HasField("job")):
            self.pods[record.uid] = record

    async def cancel(self, uid: str, grace_seconds: int) -> None:
        grace_seconds = min(grace_seconds, 2**31)
        if grace_seconds < self._cancelled.get(uid, 2**32):
            await self.client.cancel(uid, grace_seconds)
            self._cancelled[uid] = grace_seconds

    def connect(self, routes: Sequence[Route]) -> None:
        if self.routes != routes:
            self.close()
            self.routes = routes
            self._task = asyncio.create_task(self._follow(routes))

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._client = self.connected = None

    async def _follow(self, routes: Sequence[Route]) -> None:
        failures = 0
        for route in itertools.cycle(routes):
            began = time.monotonic()
            try:
                async with route.open() as bridge:
                    await self._watch(bridge)
            except Exception as error:
                if not isinstance(error, (BridgeError, TimeoutError, StopAsyncIteration)):
                    log.exception("SlurmBridge %s: the connection failed", self.key)
                steady = self.connected and time.monotonic() - began > _STEADY_SECONDS
                self._client, failures = None, 0 if steady else failures + 1
                # One route's failure stands for all, so that the text does not alternate.
                if self.connected or route is routes[-1]:
                    self.login_needed = error.reason if isinstance(error, LoginNeeded) else ""
                    self._lost(str(error) or f"The bridge at {route.host} has gone silent")
                await asyncio.sleep(route.delay(failures, error))

    async def _watch(self, bridge: Client) -> None:
        async with contextlib.aclosing(bridge.watch(self.owner)) as updates:
            snapshot = await asyncio.wait_for(anext(updates), _SILENCE_SECONDS)
            last = snapshot
            while last.continued:
                last = await asyncio.wait_for(anext(updates), _SILENCE_SECONDS)
                snapshot.pods.extend(last.pods)
            log.info("SlurmBridge %s: connected to %s", self.key, bridge.host)
            self._client, self.connected, self.pods = bridge, True, {}
            self.login_needed = ""
            self._absorb(snapshot)
            while True:
                self._absorb(await asyncio.wait_for(anext(updates), _SILENCE_SECONDS))

    def _absorb(self, update: pb.Update) -> None:
        for uid in update.forgotten_pods:
            self.pods.pop(uid, None)
            self._cancelled.pop(uid, None)
        for part in update.pods:
            # A part would keep its whole message in memory, with that time's list of nodes.
            pod = pb.Pod.FromString(part.SerializeToString())
            self.pods[pod.uid] = pod
            self._on_pod(self, pod)
        if update.HasField("cluster"):
            if update.cluster.known:
                self.cluster = update.cluster
                self._gpu_types, self._machines, self._unfit = {}, {}, {}
            else:
                self.cluster.error = update.cluster.error
            self._on_cluster(self.key)

    def _lost(self, failure: str) -> None:
        if (self.connected, self._failure) != (False, failure):
            log.warning("SlurmBridge %s: %s", self.key, failure)
            self.connected, self._failure = False, failure
            self._on_cluster(self.key)
