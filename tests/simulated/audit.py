"""Who asked the API server for what, by its own audit log."""

import bisect
import collections
import datetime
import json
import time
from typing import NamedTuple

_WRITES = ["create", "update", "patch", "delete", "deletecollection"]
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "verbs": _WRITES},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts:sluice-system"]},
    ],
}


class Request(NamedTuple):
    at: float
    user: str
    verb: str
    resource: str
    name: str

    @property
    def is_write(self):
        """Also one that was refused or changed nothing, and a request for a token."""
        return self.verb in _WRITES

    @property
    def is_sluices(self):
        return self.user.startswith("sluice-")


class Log:
    def __init__(self, path):
        self._path, self._offset, self._requests = path, 0, []

    def since(self, moment):
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):  # It is still being written.
                    break
                self._offset += len(line)
                self._requests.append((time.time(), _parse(json.loads(line))))
        # What was read before that moment was also asked before it.
        first = bisect.bisect_left(self._requests, moment, key=lambda pair: pair[0])
        return [request for _, request in self._requests[first:] if request.at >= moment]


def _parse(event):
    subject = event.get("objectRef", {})
    return Request(
        datetime.datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp(),
        event["user"]["username"].rpartition(":")[2],
        event["verb"],
        "/".join(filter(None, (subject.get("resource"), subject.get("subresource")))),
        subject.get("name", ""),
    )


def writes(requests):
    """All but those of Leases."""
    return [request for request in requests if request.is_write and request.resource != "leases"]


def tally(requests):
    return dict(collections.Counter(f"{r.user} {r.verb} {r.resource}" for r in requests))


def longest_lease_gap(requests):
    last, longest = {}, 0
    for request in requests:
        if request.resource == "leases" and request.is_write and request.is_sluices:
            longest = max(longest, request.at - last.get(request.name, request.at))
            last[request.name] = request.at
    return longest
