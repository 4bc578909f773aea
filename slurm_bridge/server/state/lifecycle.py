"""The stages of a pod's job, and the events that lead from one to the next.

An event's fields are the values that the pod's record takes from it. `Records.apply` is the only
way in which a record takes one.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass

# Sluice's own job states. GONE is a job that Slurm has dropped, and says nothing of how it ended.
GONE = "GONE"
REQUEUED = "REQUEUED"
EVICTED = "EVICTED"
LAUNCH_FAILED = "LAUNCH_FAILED"
# The job left no outcome, and files of its spool have vanished.
PURGED = "PURGED"


class Stage(enum.Enum):
    # The pod waits to be submitted with others, and certainly has no job.
    STAGED = "Staged"
    # It perhaps has a job, as its record is saved before sbatch runs.
    SUBMITTING = "Submitting"
    # Slurm has taken its job, which is followed to its end.
    SUBMITTED = "Submitted"
    # Its job ended before it started, and another is to come.
    UNRUN = "Unrun"
    ENDED = "Ended"


class Event:
    """Something that has happened to a pod's job."""


@dataclass
class Enrolled(Event):
    """The pod is about to be submitted in an array or a gang."""

    group: str
    index: int
    submitted_at: float


@dataclass
class SbatchDue(Event):
    """The pod is about to be submitted alone, or its gang once more."""

    submitted_at: float


@dataclass
class Withdrawn(Event):
    """Slurm has no job for the pod."""

    group: str = ""
    index: int = 0


@dataclass
class Accepted(Event):
    """Slurm has taken a job. With no id, it is one that can no longer be found."""

    job_id: str
    state: str
    cluster: str = ""
    alias: str = ""
    reason: str = ""


@dataclass
class Listed(Event):
    """Slurm lists the job as not ended."""

    job_id: str
    state: str
    reason: str
    starts_at: int
    alias: str = ""


@dataclass
class Traced(Event):
    """This job is over, and the pod's end depends on it."""

    job_id: str


@dataclass
class GivenUp(Event):
    """The job is over, and never ran the pod."""

    unrun: str
    reason: str
    former: list[str]
    state: str = "UNRUN"
    fate: str = ""
    alias: str = ""
    node: str = ""
    address: str = ""
    starts_at: int = 0


@dataclass
class LetGo(Event):
    """A rank has ended, and the rest of its gang answers for the job."""

    state: str


@dataclass
class Concluded(Event):
    """The pod has no job left, and gets no other."""

    state: str
    output: str = ""
    reason: str = ""
    starts_at: int = 0


class Note(Event):
    """An event that leaves the stage as it is."""


@dataclass
class Reported(Note):
    report: str


@dataclass
class Placed(Note):
    node: str
    address: str


@dataclass
class Described(Note):
    state: str
    reason: str


@dataclass
class Counted(Note):
    requeues: int


@dataclass
class CancelDue(Note):
    cancel_at: float
    if_queued: bool


@dataclass
class Fated(Note):
    fate: str
    cancel_at: float


@dataclass
class Superseded(Note):
    former: list[str]
    fate: str


# A record begins as STAGED or SUBMITTING. Any rank may submit its gang again, whatever the stage of
# the others, so every stage but the last takes the events of an sbatch.
TRANSITIONS: Mapping[Stage, Mapping[type[Event], Stage]] = {
    Stage.STAGED: {
        Enrolled: Stage.SUBMITTING,
        SbatchDue: Stage.SUBMITTING,
        Withdrawn: Stage.STAGED,
        Accepted: Stage.SUBMITTED,
        Concluded: Stage.ENDED,
    },
    Stage.SUBMITTING: {
        SbatchDue: Stage.SUBMITTING,
        Withdrawn: Stage.STAGED,
        Accepted: Stage.SUBMITTED,
        Concluded: Stage.ENDED,
    },
    Stage.SUBMITTED: {
        SbatchDue: Stage.SUBMITTED,
        Withdrawn: Stage.SUBMITTED,
        Accepted: Stage.SUBMITTED,
        Listed: Stage.SUBMITTED,
        Traced: Stage.SUBMITTED,
        GivenUp: Stage.UNRUN,
        LetGo: Stage.ENDED,
        Concluded: Stage.ENDED,
    },
    Stage.UNRUN: {
        SbatchDue: Stage.UNRUN,
        Withdrawn: Stage.UNRUN,
        Accepted: Stage.SUBMITTED,
        Listed: Stage.SUBMITTED,
        Traced: Stage.SUBMITTED,
        GivenUp: Stage.UNRUN,
        LetGo: Stage.ENDED,
        Concluded: Stage.ENDED,
    },
    Stage.ENDED: {},
}


def transition(stage: Stage, event: Event) -> Stage | None:
    """The stage after an event, or None where the event no longer counts."""
    if isinstance(event, Note):
        return None if stage is Stage.ENDED else stage
    return TRANSITIONS[stage].get(type(event))
