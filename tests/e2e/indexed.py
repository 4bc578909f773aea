"""Indexed Jobs, and their pods by index."""

from tests.e2e import api
from tests.e2e import harness as h

GANG = {"sluice.dev/gang": "true"}


def job(name, size, script, annotations=None, fields=None, **container):
    template = {"spec": h.shell(name, script, **container)["spec"]}
    counts = {"completionMode": "Indexed", "completions": size, "parallelism": size}
    spec = counts | (fields or {"backoffLimit": 0}) | {"template": template}
    body = h.thing("Job", name, "batch/v1", spec=spec)
    body["metadata"]["annotations"] = annotations or {}
    return body


def pods_of(name, count, *phases):
    """By index, once that many are in these phases."""

    def probe():
        found = api.request("GET", f"{api.path('default', 'pods')}?labelSelector=job-name={name}")
        there = [body for body in found["items"] if body["status"]["phase"] in phases]
        return len(there) == count and sorted(there, key=lambda body: body["metadata"]["name"])

    return h.until(f"{count} pods of {name} to be {' or '.join(phases)}", probe)


def log(body):
    return api.log("default", body["metadata"]["name"]).decode().strip()
