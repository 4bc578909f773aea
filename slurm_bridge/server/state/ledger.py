"""The bridge's durable record of each pod, in a folder that no user can write."""

from __future__ import annotations

import dataclasses
import json
import pathlib
import re
import time
from typing import Any, TypeVar

from slurm_bridge import durable
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner import freshness
from slurm_bridge.server.state.lifecycle import Stage
from slurm_bridge.slurm import parsing

VERSION = 1
# How the names of jobs begin.
POD, ARRAY, GANG = "pod-", "pods-", "gang-"
JOB_NAME = re.compile(f"({POD}|{ARRAY}|{GANG})[-0-9a-f]{{8,}}")
# In an account's spool: a link for each namespace, which leads back to that spool.
NAMESPACES = "namespaces"
NAMESPACE = "[a-z0-9][-a-z0-9]{0,62}"

# A stamp might outlast the workload's file in a power cut. The stage is saved as format 1 has it.
_IN_MEMORY = {"stage", "stamp", "alive_at", "over_since", "inquiry", "ends_at", "requeues"}

T = TypeVar("T")


@dataclasses.dataclass
class Inquiry:
    """Into a job that has ended or left Slurm's list. It begins anew after a restart."""

    since: float
    # How the job ended, once that is known.
    state: str = ""
    reason: str = ""
    # It left the list too soon to have ended and grown old there.
    early: bool = False
    # False for a job that is known to have ended in the queue, and so to have written nothing.
    had_node: bool = True

    @property
    def age(self) -> float:
        return time.monotonic() - self.since


@dataclasses.dataclass
class Record:
    uid: str
    namespace: str
    name: str
    owner: str
    account: str
    folder: str
    token: str
    # For sbatch.
    options: dict[str, str] = dataclasses.field(default_factory=dict)
    stage: Stage = Stage.SUBMITTING
    job_id: str = ""
    state: str = ""
    reason: str = ""
    node: str = ""
    output: str = ""
    report: str = ""
    address: str = ""
    starts_at: int = 0
    # Why the job is being cancelled, where Slurm's record will not say it.
    fate: str = ""
    # When to cancel a job whose runner was asked to stop, in seconds since 1970.
    cancel_at: float = 0
    # That cancellation was meant only for a job that was still queued.
    if_queued: bool = False
    # The name that the site has given the job, which other jobs may have too.
    alias: str = ""
    # The name of the array or the gang that it was submitted in, and its place there.
    group: str = ""
    index: int = 0
    # The other cluster that a site's sbatch has sent the job to.
    cluster: str = ""
    # When sbatch was last run for it, in seconds since 1970.
    submitted_at: float = 0
    # While the pod waits for another job: how the last one ended.
    unrun: str = ""
    # The ids of its other jobs, which never ran it.
    former: list[str] = dataclasses.field(default_factory=list)
    # What its gang was submitted with.
    gang_options: dict[str, str] = dataclasses.field(default_factory=dict)
    gang_script: str = ""
    # See SubmitRequest.machines.
    machines: list[str] = dataclasses.field(default_factory=list)
    # See SubmitRequest.script.
    script: bool = False
    stamp: str = ""
    # When Slurm last showed the job to be alive. An older list may rightly lack the job.
    alive_at: float = float("-inf")
    # Since when the job has outlasted its runner's last report.
    over_since: float | None = None
    inquiry: Inquiry | None = None
    # What the runner has been told of the job's time limit.
    ends_at: int = 0
    # How often Slurm has requeued the job, by its last list.
    requeues: int = 0

    @property
    def ended(self) -> bool:
        return self.stage is Stage.ENDED

    @property
    def before_job(self) -> bool:
        return self.stage in (Stage.STAGED, Stage.SUBMITTING)

    @property
    def finished(self) -> bool:
        """Its runner has reported an outcome that does not depend on Slurm's word."""
        return self.reported("outcome", str) in ("Succeeded", "Failed")

    @property
    def requeued(self) -> bool:
        """Since the run that its report is of."""
        return bool(self.requeues and self.report) and self.requeues > self.reported(
            "requeues", int
        )

    @property
    def job_name(self) -> str:
        return self.group or f"{POD}{self.uid}"

    @property
    def listed_name(self) -> str:
        """Unlike `job_name`, other jobs may have it too."""
        return self.alias or (self.options["job-name"] if self.script else self.job_name)

    @property
    def number(self) -> str:
        return parsing.job_number(self.job_id)

    @property
    def in_gang(self) -> bool:
        return self.group.startswith(GANG)

    @property
    def in_array(self) -> bool:
        return self.group.startswith(ARRAY)

    @property
    def tasks(self) -> list[str]:
        """What narrows a command from all the jobs of its name to its own."""
        return [self.job_id] if self.in_array or self.alias or self.script else []

    @property
    def account_folder(self) -> str:
        return self.folder.rsplit("/", 2)[0]

    @property
    def group_folder(self) -> str:
        return f"{self.account_folder}/groups/{self.group}"

    @property
    def namespace_link(self) -> str:
        named = re.fullmatch(NAMESPACE, self.namespace)
        return f"{self.account_folder}/{NAMESPACES}/{self.namespace}" if named else ""

    @property
    def work_dir(self) -> str:
        """By way of the link, so that accounting keeps the namespace along with the path."""
        return self.work_dirs[-1]

    @property
    def work_dirs(self) -> list[str]:
        """The first is the plain path, which the jobs of earlier releases have."""
        # The group's own folder may go before its last task has quite ended.
        plain = self.group_folder.rpartition("/")[0] if self.group else self.folder
        if self.group and self.script:  # Nothing else tells its job from others of its name.
            plain = self.group_folder
        link, spool = self.namespace_link, self.account_folder
        return [plain, link + plain.removeprefix(spool)] if link else [plain]

    @property
    def output_folder(self) -> str:
        return self.group_folder if self.in_gang else self.folder

    def file(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def reported(self, field: str, kind: type[T]) -> T:
        """A field of the runner's report, which may hold anything. Else, the type's zero."""
        try:
            value = json.loads(self.report)[field]
        except (ValueError, LookupError, TypeError, RecursionError):
            return kind()
        return value if isinstance(value, kind) else kind()

    def message(self) -> pb.Pod:
        job = pb.Job(
            id=self.job_id,
            state=self.state,
            ended=self.ended,
            reason=self.reason,
            node=self.node,
            output=self.output,
            address=self.address,
            starts_at=self.starts_at,
            gang=self.in_gang,
            script=self.script,
            requeued=self.requeued,
        )
        return pb.Pod(
            uid=self.uid,
            namespace=self.namespace,
            name=self.name,
            account=self.account,
            job=job if self.state else None,
            report=self.report.encode(),
            stamp=self.stamp,
        )


class Ledger:
    def __init__(self, folder: pathlib.Path) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def load(self, *, retired: bool = False) -> dict[str, Record]:
        records = {}
        # The last bridge may have run on another node.
        freshness.renew(str(self.folder))
        for path in self.folder.glob("*.retired" if retired else "*.json"):
            fields = json.loads(freshness.read(str(path)))
            if fields.pop("version") != VERSION:
                raise SystemExit(f"{path} is from a newer Sluice. Upgrade Sluice again.")
            records[fields["uid"]] = _record(**fields)
        return records

    def age(self, uid: str) -> float:
        """Since its record was last saved."""
        paths = (self.folder / f"{uid}.{ending}" for ending in ("json", "retired"))
        return max(0, time.time() - max(path.stat().st_mtime for path in paths if path.exists()))

    def save(self, record: Record) -> None:
        # A live job's report would be stale when loaded, and is in the spool anyway.
        report = record.report if record.ended else ""
        fields = {name: value for name, value in vars(record).items() if name not in _IN_MEMORY}
        for name in ("machines", "script"):
            if not fields[name]:  # So that the release before this one can still read it.
                del fields[name]
        stage = {"staged": record.stage is Stage.STAGED, "ended": record.ended}
        text = json.dumps({"version": VERSION, **fields, **stage, "report": report})
        path = self.folder / f"{record.uid}.json"
        # A record that is one step behind can catch up, but one that is missing cannot.
        durable.write(path, text, settle=not path.exists())

    def settle(self) -> None:
        """Make all that has been saved outlast a power cut."""
        durable.settle_folder(self.folder)

    def remove(self, uid: str) -> None:
        (self.folder / f"{uid}.json").unlink(missing_ok=True)

    def retire(self, uid: str) -> None:
        """Keep a forgotten pod's record until its job's end is certain."""
        try:
            (self.folder / f"{uid}.json").replace(self.folder / f"{uid}.retired")
        except OSError:  # Over quota, even a new name can be refused.
            self.remove(uid)

    def remove_retired(self, uid: str) -> None:
        (self.folder / f"{uid}.retired").unlink(missing_ok=True)


def _record(*, ended: bool, staged: bool, **fields: Any) -> Record:
    """Format 1 has no field for the stage, which follows from four others."""
    if ended:
        return Record(stage=Stage.ENDED, **fields)
    if not fields["state"]:
        return Record(stage=Stage.STAGED if staged else Stage.SUBMITTING, **fields)
    return Record(stage=Stage.UNRUN if fields.get("unrun") else Stage.SUBMITTED, **fields)
