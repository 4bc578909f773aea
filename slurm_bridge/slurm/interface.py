"""What the bridge asks of Slurm, whichever back end carries it there.

Each method raises Refusal where the answer is no, and Outage where it is not known.
"""

from __future__ import annotations

import abc
import asyncio
from collections.abc import Callable, Mapping, Sequence

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.accounts import Account
from slurm_bridge.slurm.budgets import Budget


class Slurm(abc.ABC):
    budget: Budget
    # Called when `findings` has news that `cluster` did not bring.
    on_finding: Callable[[], object] | None = None

    def findings(self) -> list[str]:
        """What has been found out about the site's rules, in sentences."""
        return []

    async def cluster(self) -> pb.Cluster:
        """The nodes and partitions. An ordinary account gets those that it can see and use."""
        return pb.Cluster(nodes=await self.nodes(), partitions=await self.partitions())

    def on(self, cluster: str) -> Slurm:
        """For a job that `submit` says has gone to another cluster. Empty means this one."""
        return self

    def listing_lag(self) -> float:
        """For how many seconds a new job may be absent from `jobs`."""
        return 0

    async def details_of(self, job_id: str) -> parsing.Details | None:
        """Ask slurmctld about a job that `jobs` lacks."""
        return None

    async def work_dirs(self, user: str) -> dict[str, str]:
        """The working directory of each of an account's jobs, by the whole job's number."""
        return {}

    @abc.abstractmethod
    async def backend(self) -> pb.Backend:
        """Which back end is in use now."""

    @abc.abstractmethod
    async def version(self) -> str: ...

    @abc.abstractmethod
    async def jobs(self, *, everyones: bool = False) -> list[parsing.Job]:
        """An ordinary account's own jobs, unless it asks for everyone's. Root gets them all.

        An array's started task is 123_4, and its waiting rest one job, 123_[5-9,11]. A waiting
        task that is cancelled by its id just leaves the list. Once none is left, the rest shows
        as a cancelled job 123, which says nothing of the started tasks.
        """

    @abc.abstractmethod
    async def recorded_states(self, ids: Sequence[str]) -> dict[tuple[str, str], str]:
        """What accounting knows of ended jobs and tasks, by id and name. It may be nothing."""

    @abc.abstractmethod
    async def min_job_age(self) -> float:
        """For how many seconds an ended job stays listed."""

    @abc.abstractmethod
    async def max_array_size(self) -> int:
        """How many tasks one array may have. Zero where arrays are off."""

    @abc.abstractmethod
    async def nodes(self) -> list[pb.Node]:
        """None, where the site keeps them private. So it is with partitions."""

    @abc.abstractmethod
    async def partitions(self) -> list[pb.Partition]: ...

    @abc.abstractmethod
    async def submit(self, account: Account, options: Mapping[str, str], script: str) -> str:
        """Return the job's id, or ID;CLUSTER if the site has sent it to another cluster.

        Options are sbatch's, by long name, and never #SBATCH lines. Those that the site rejects
        may be replaced, and a Slurm account be added, as `findings` then says.
        """

    async def submit_as_it_is(
        self, account: Account, options: Mapping[str, str], script: str
    ) -> str:
        """As `submit`, but no option is added or replaced, so Slurm may requeue the job."""
        return await self.submit(account, options, script)

    @abc.abstractmethod
    async def cancel(
        self, account: Account, job_name: str, only_if_pending: bool, tasks: Sequence[str] = ()
    ) -> None:
        """By name, which also catches a job whose id was lost, and never hits a reused id.

        Ids, such as 123 or an array's 123_4, narrow it. One that has ended is no error.
        """

    @abc.abstractmethod
    async def alert(self, account: Account, job_name: str, tasks: Sequence[str] = ()) -> None:
        """Signal the runner alone, so that it stops its containers in their order."""

    @abc.abstractmethod
    async def start_step(
        self, account: Account, job_id: str, argv: Sequence[str], node: str = ""
    ) -> asyncio.subprocess.Process:
        """Run a program beside a job's own, with Slurm carrying its standard streams."""

    @abc.abstractmethod
    async def drain(self, node: str, reason: str) -> None: ...

    @abc.abstractmethod
    async def undrain(self, node: str) -> None: ...

    @abc.abstractmethod
    async def set_reason(self, node: str, reason: str) -> None: ...

    @abc.abstractmethod
    async def set_down(self, node: str, reason: str) -> None:
        """Slurm then stops waiting for the node's jobs, and requeues or ends them."""

    @abc.abstractmethod
    async def describe(self, node: str, features: str, weight: int) -> None:
        """Replace a node's features, which are joined by commas, and its weight.

        A feature that an admin has made inactive stays so.
        """

    @abc.abstractmethod
    async def queued_features(self) -> set[str]:
        """Every feature that a waiting job's constraint names."""

    @abc.abstractmethod
    async def create_placeholder(self, name: str, spare: pb.Spare) -> None: ...

    @abc.abstractmethod
    async def evict(self, job_id: str) -> bool:
        """Requeue a job and return True or, where Slurm does not allow that, cancel it."""

    @abc.abstractmethod
    async def delete_node(self, node: str) -> None: ...
