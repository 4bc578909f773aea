"""Verifies the promises, from evidence that does not rest on Sluice's own word."""

import collections
import dataclasses
import math
from typing import NamedTuple

# slurmctld saves its state every 5 s, so a crash forgets up to that much.
UNSAVED_SECONDS = 7
# Slurm's clock has whole seconds, and a fault takes a moment to bite.
SLACK_SECONDS = 3


class Fault(NamedTuple):
    kind: str
    target: str
    start: float
    end: float


class Job(NamedTuple):
    """A row of Slurm's accounting."""

    id: str
    name: str
    state: str
    node: str
    submit: float
    start: float | None
    end: float | None


@dataclasses.dataclass
class Piece:
    """A pod on Slurm or a plain job, and what it wrote down itself."""

    name: str
    job_name: str
    code: int
    is_pod: bool
    created: float
    deleted: bool = False
    starts: list[float] = dataclasses.field(default_factory=list)
    ends: list[float] = dataclasses.field(default_factory=list)
    outcomes: list[tuple[str, int | None, str]] = dataclasses.field(default_factory=list)
    """Each final phase, exit code and reason that the API server showed."""
    vanished: bool = False
    job_id: str = ""
    """What sbatch answered, for a plain job. Accounting may never hear of it."""
    held: bool = False
    """A plain job that may not be requeued, and that Slurm held after a launch that failed."""


@dataclasses.dataclass
class Evidence:
    pieces: list[Piece]
    faults: list[Fault]
    accounting: list[Job]
    claims: list[tuple[str, dict | None]]
    """Each Host's claim, whenever it changed."""
    holders: list[tuple[str, list[str]]]
    """The provisioned machines of a Host that are not being deleted, whenever they changed."""
    left_jobs: list[str]
    left_spools: list[str]
    left_drained: list[str]
    """These three are taken after every pod has been deleted."""
    admins_losses: dict[str, str]
    """By host, those of the admin's own things that are gone or have changed."""


class Finding(NamedTuple):
    kind: str
    subject: str
    detail: str


def check(evidence):
    """Return what breaks a promise, and how much work the faults themselves destroyed, by fault."""
    findings, casualties = [], collections.Counter()
    jobs = collections.defaultdict(list)
    for job in evidence.accounting:
        jobs[job.name].append(job)
    for piece in evidence.pieces:
        own = jobs[piece.job_name]
        findings += _duplicates(piece, own, evidence.faults)
        if piece.deleted:
            continue
        findings += _guesses(piece)
        if piece.held and not _crashed_since(piece.created, evidence.faults):
            findings.append(Finding("leaked job", piece.name, "It was held, without a crash"))
        elif piece.held:
            casualties["kill slurmctld"] += 1
        elif harm := _harm(piece):
            if cause := _excuse(piece, own, evidence.faults):
                casualties[cause] += 1
            else:
                findings.append(Finding(harm, piece.name, f"{piece.outcomes} {own}"))
    findings += [Finding("leaked job", name, "") for name in evidence.left_jobs]
    findings += [Finding("leaked spool", name, "") for name in evidence.left_spools]
    findings += [Finding("left drained", name, "") for name in evidence.left_drained]
    findings += [Finding("harmed the admin's", *item) for item in evidence.admins_losses.items()]
    return [*findings, *_reused_ids(evidence), *_double_claims(evidence)], casualties


def _reused_ids(evidence):
    names = collections.defaultdict(set)
    for job in evidence.accounting:
        names[job.id].add(job.name)
    for piece in (piece for piece in evidence.pieces if piece.job_id):
        names[piece.job_id].add(piece.job_name)
    return [Finding("reused id", id_, str(sorted(x))) for id_, x in names.items() if len(x) > 1]


def _duplicates(piece, own, faults):
    if not piece.is_pod:  # Slurm may requeue these.
        return []
    # A job that a crash of slurmctld lost, before it had run the pod, is rightly submitted again.
    kept = [job for job in own if not _forgotten(job, faults) and not _replaced(job, piece, own)]
    # After a launch that failed, Slurm requeues a job by itself, and it gets a second row.
    if len(piece.starts) > 1 or len({job.id for job in kept}) > 1:
        return [Finding("duplicate", piece.name, f"{len(piece.starts)} runs, of {own}")]
    return []


def _replaced(job, piece, own):
    """It ended before the pod had started, and only then came the next."""
    if not job.end or any(start < job.end for start in piece.starts):
        return False
    return any(other.submit > job.end for other in own)


def _guesses(piece):
    if len({outcome[:2] for outcome in piece.outcomes}) > 1:
        return [Finding("changed outcome", piece.name, str(piece.outcomes))]
    if not piece.ends and any(phase == "Succeeded" for phase, _, _ in piece.outcomes):
        return [Finding("guessed outcome", piece.name, "It succeeded, but never got to its end")]
    return []


def _harm(piece):
    if piece.is_pod and (piece.vanished or not piece.outcomes):
        return "lost pod"
    if not piece.ends:
        return "wrongly killed" if piece.starts else "never ran"
    true = ("Failed" if piece.code else "Succeeded", piece.code)
    return "lost outcome" if piece.is_pod and piece.outcomes[-1][:2] != true else None


def _excuse(piece, own, faults):
    """The fault that destroyed this work, where no software could have saved it."""
    if piece.is_pod and (piece.vanished or not piece.outcomes):
        return None
    for fault in faults:
        on_node = [job for job in own if job.node == fault.target]
        if fault.kind == "reboot" and any(_ran_during(job, fault) for job in on_node):
            return fault.kind
        if fault.kind == "kill runner" and any(job.id == fault.target for job in own):
            return fault.kind
    if piece.is_pod and not piece.starts:  # It can be given another job.
        return None
    moments = [
        piece.created,
        *piece.starts,
        *(t for job in own for t in (job.submit, job.start) if t),
    ]
    return "kill slurmctld" if any(_unsaved(moment, faults) for moment in moments) else None


def _crashed_since(moment, faults):
    return any(f.kind == "kill slurmctld" and f.end + SLACK_SECONDS >= moment for f in faults)


def _ran_during(job, fault):
    began, ended = job.start or math.inf, job.end or math.inf
    return began <= fault.end + SLACK_SECONDS and ended >= fault.start - SLACK_SECONDS


def _forgotten(job, faults):
    return _unsaved(job.submit, faults)


def _unsaved(moment, faults):
    crashes = (fault.start for fault in faults if fault.kind == "kill slurmctld")
    return any(-SLACK_SECONDS <= crash - moment <= UNSAVED_SECONDS for crash in crashes)


def _double_claims(evidence):
    last, used = {}, set()
    for host, claim in evidence.claims:
        old, new_id = last.get(host), claim and claim["id"]
        if old and old["id"] != new_id and not old.get("released"):
            yield Finding("double claim", host, f"{old} gave way to {claim} without a release")
        if claim and new_id != (old and old["id"]) and new_id in used:
            yield Finding("double claim", host, f"Claim {new_id} was taken twice")
        last[host] = claim
        used.add(new_id)
    for host, machines in evidence.holders:
        if len(machines) > 1:
            yield Finding("double claim", host, f"It served {' and '.join(machines)} at once")
