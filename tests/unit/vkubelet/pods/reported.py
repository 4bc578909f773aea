"""The status of a pod whose job and runner say so."""

import json

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.slurm import parsing
from tests.unit.builders import pod
from vkubelet.pods import statuses
from vkubelet.pods.reports import Report

RUNNING = {"running": {"startedAt": "2026-01-01T00:00:00Z"}}


def status(job_state, state=None, outcome=None, report=b"", **job):
    containers = {"main": {"state": state, "lastState": {}, "restartCount": 0}} if state else {}
    if state or outcome:
        report = json.dumps({"outcome": outcome, "containers": containers}).encode()
    job = pb.Job(id="7", state=job_state, ended=job_state in {*parsing.ENDED, "GONE"}, **job)
    record = pb.Pod(job=job, report=report)
    return statuses.compute(pod(), record, Report.of(record))
