"""The files in a pod's spool, which the bridge and the runner share."""

from __future__ import annotations

import time
from typing import Any, Literal, TypedDict

VERSION = 1

WORKLOAD = "workload.json"
# Where to send the bridge a datagram, and the token that it must carry.
DOORBELL = "doorbell.json"
# One Report a line; the last counts. NFS shows an appended file afresh at each open, but may go
# on showing the old one after a rename.
JOURNAL = "journal.jsonl"
# Created by the first runner, so that a second job for the same pod runs nothing.
STARTED = "started"
# The grace period in seconds, written before a job is cancelled.
STOP = "stop"
RUNNER = "runner.pyz"
RUNNER_OUTPUT = "runner.out"

# A log is a series of records: a time, a tag, and text up to a newline.
FULL_LINE = b"F"
PARTIAL_LINE = b"P"
TIME_WIDTH = 30
MAX_RECORD_TEXT = 16384


class Container(TypedDict):
    name: str
    image: str
    pullPolicy: str
    command: list[str]
    args: list[str]
    env: dict[str, str]
    workingDir: str


class Workload(TypedDict):
    version: int
    hostname: str
    restartPolicy: str
    graceSeconds: int
    initContainers: list[Container]
    containers: list[Container]


class ContainerReport(TypedDict):
    # Both in the shape of Kubernetes' ContainerState.
    state: dict[str, Any]
    lastState: dict[str, Any]
    restartCount: int


# Stopped means that a signal ended the pod; Slurm knows why it was sent.
Outcome = Literal["Succeeded", "Failed", "Stopped"]


class Report(TypedDict):
    version: int
    node: str
    outcome: Outcome | None
    containers: dict[str, ContainerReport]


def log_name(container: str, attempt: int) -> str:
    return f"{container}.{attempt}.log"


def timestamp(*, nanoseconds: bool = False) -> str:
    seconds, fraction = divmod(time.time_ns(), 10**9)
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"{whole}.{fraction:09d}Z" if nanoseconds else f"{whole}Z"


def encode_log(data: bytes) -> bytes:
    """Records for a piece of a container's output, which is at most MAX_RECORD_TEXT long."""
    stamp = timestamp(nanoseconds=True).encode()
    *lines, rest = data.split(b"\n")
    records = [(FULL_LINE, line) for line in lines] + ([(PARTIAL_LINE, rest)] if rest else [])
    return b"".join(b"%s %s %s\n" % (stamp, tag, text) for tag, text in records)
