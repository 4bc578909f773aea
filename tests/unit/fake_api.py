"""An API server in memory, with a manager that passes each new Host, and faults on demand."""

import copy
import itertools
import json

from sluice.core.kube.client import ApiError, Client, Conflict, NotFound
from tests.support import merged
from tests.unit import builders


class FakeApi(Client):
    def __init__(self):
        self.on_write = lambda kind, body: None
        self.objects = {}
        self.writes = 0
        self.has_policy = True
        # Called before each write. It may raise, or return True to lose the answer.
        self.fault = lambda method, path: None
        self.hostnames, self.unreachable = {}, set()
        self._versions = map(str, itertools.count(1))

    def put(self, plural, body):
        metadata = {"namespace": "default", "uid": next(self._versions), "generation": 1}
        metadata |= {key: value for key, value in body["metadata"].items() if value}
        self._store(plural, {**body, "metadata": metadata})

    def state(self):
        """Without what a restored object cannot have back."""
        bodies = copy.deepcopy(self.objects)
        for body in bodies.values():
            body["metadata"] = [
                body["metadata"].get(key) or {} for key in ("labels", "annotations")
            ]
            body["status"] = body.get("status") or {}
            for key in ("apiVersion", "kind"):
                body.pop(key, None)
        return bodies

    async def request(self, method, path, body=None, *, query=None, content_type=""):
        plural, name, part = [*path.split("/namespaces/default/")[1].split("/"), "", ""][:3]
        if method == "GET" and not name:
            found = [item for (kind, _), item in self.objects.items() if kind == plural]
            return {"items": copy.deepcopy(found), "metadata": {"resourceVersion": "0"}}
        if self.has_policy and method == "POST" and plural == "hostrequests":
            raise ApiError(422, "ValidatingAdmissionPolicy 'host-requests.sluice.dev' denied it")
        lose = False
        if method != "GET":
            self.writes += 1
            lose = self.fault(method, path)
        dry = (query or {}).get("dryRun") or (body or {}).get("dryRun")
        before = dict(self.objects)
        answer = self._serve(method, plural, name, part, json.loads(json.dumps(body)))
        self.objects = before if dry else self.objects
        if lose:
            raise ApiError(0, "timed out")
        return copy.deepcopy(answer)

    def _serve(self, method, plural, name, part, body):
        if part == "token":
            return {"status": {"token": "t0ken", "expirationTimestamp": "2099-01-01T00:00:00Z"}}
        if method == "POST":
            name = body["metadata"]["name"]
            if (plural, name) in self.objects:
                raise Conflict(409, "already exists")
            self.put(plural, body | ({"status": self._check(name)} if plural == "hosts" else {}))
            return self.objects[plural, name]
        if (old := self.objects.get((plural, name))) is None:
            raise NotFound(404, "not found")
        wanted = (body or {}).get("preconditions") or (body or {}).get("metadata", {})
        if any(wanted.get(k) not in (None, old["metadata"][k]) for k in ("uid", "resourceVersion")):
            raise Conflict(409, "has been modified")
        if method == "DELETE":
            del self.objects[plural, name]
        return self._store(plural, merged(old, body)) if method == "PATCH" else old

    def _store(self, plural, body):
        body = merged(body, {"metadata": {"resourceVersion": next(self._versions)}})
        self.objects[plural, body["metadata"]["name"]] = body
        return body

    def _check(self, name):
        status = builders.host(name, hostname=self.hostnames.get(name)).status.to_json()
        if name in self.unreachable:
            status["phase"] = "Unavailable"
            status["conditions"][0] |= {"status": "False", "message": "Cannot reach it."}
        return status
