"""The files in a pod's spool, which the bridge and the runner share."""

from __future__ import annotations

import time

VERSION = 1

# A shapes.Workload. The bridge replaces it when the pod, or what the pod refers to, changes.
WORKLOAD = "workload.json"
# Where to send the bridge a datagram, and the token that it must carry. A bridge on a login node
# has no port: it names a folder in which to leave a mark, and some variables of its login.
DOORBELL = "doorbell.json"
# One shapes.Report a line; the last counts. NFS shows an appended file afresh at each open, but
# may go on showing the old one after a rename.
JOURNAL = "journal.jsonl"
# One shapes.Usage on the first line, which is overwritten in place.
USAGE = "usage.json"
# Created by the first runner, so that a second job for the same pod runs nothing. It holds the
# path of the runner's socket.
STARTED = "started"
ALREADY_RUN = "Another job has already run this pod."
# Created as the runner exits, so that a job whose end Slurm has missed is known to be empty.
LEFT = "left"
# Empty until the pod is to stop, and then the grace period in seconds.
STOP = "stop"
# When the job reaches its time limit, by the last list of a bridge that spares its site's squeue.
ENDS = "ends"
RUNNER_OUTPUT = "runner.out"
PURGED = "Some of the pod's files are gone from its spool."

# A shapes.Pull, in a pull's folder. That also has a JOURNAL, of an outcome and a message a line.
PULL = "pull.json"

# The folder of an array or a gang has a symlink to each pod's spool, named for its index. A gang's
# also has a shapes.Gang, and a folder in which its ranks leave marks for each other.
GANG = "gang.json"
MARKS = "marks"
# The reason of a pod that is ended for another of its gang.
GANG_FAILED = "GangFailed"
# The reason of a pod that is ended before its job reaches its time limit.
TIME_LIMIT = "TimeLimit"

# A log is a series of records: a time, a tag, and text up to a newline.
FULL_LINE = b"F"
PARTIAL_LINE = b"P"
TIME_WIDTH = 30
MAX_RECORD_TEXT = 16384


def log_name(container: str, attempt: int) -> str:
    return f"{container}.{attempt}.log"


def segment_path(log: str, offset: int) -> str:
    """A long log goes on in files that are named for the offset at which they begin."""
    return f"{log}.{offset}" if offset else log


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
