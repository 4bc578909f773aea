"""An API server in memory, under the real client's methods, with faults on demand."""

import functools
import itertools
import json
import re
import time

from sluice.core import clock
from sluice.core.kube.client import ApiError, Client, Conflict, NotFound
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from tests.support import merged

_PATH = re.compile(r"/(?:api|apis/[^/]+)/\w+(?:/namespaces/([^/]+))?/(\w+)/?([^/]*)/?(.*)")


class FakeApi(Client):
    """`objects` goes by plural and name, which is `namespace/name` outside of `default`.

    With `lifecycle`, objects have a creation time, a generation that follows their spec, and go
    with their last finalizer.
    """

    def __init__(self, *, lifecycle=False):
        self.objects, self.writes, self.tokens = {}, 0, 0
        # The reason of each event that is posted, also of one that is posted again.
        self.events = []
        self.on_write = lambda kind, body: None
        self.on_change = lambda: None
        # Given each new object. It may refuse it or alter it.
        self.admit = lambda plural, body: body
        # Called before each write. It may raise, return True to lose the answer, or return an
        # error to be raised once the write is made.
        self.fault = lambda method, path: None
        self._lifecycle, self._versions = lifecycle, map(str, itertools.count(1))

    def all(self, plural):
        return [body for (kind, _), body in self.objects.items() if kind == plural]

    def all_but_events(self):
        return {place: _copy(body) for place, body in self.objects.items() if place[0] != "events"}

    def put(self, plural, body):
        metadata = {"uid": next(self._versions), "generation": 1}
        metadata |= {} if plural == "nodes" else {"namespace": "default"}
        metadata |= {"creationTimestamp": clock.now()} if self._lifecycle else {}
        metadata |= {key: value for key, value in body["metadata"].items() if value}
        return self._store(plural, {**body, "metadata": metadata})

    def add(self, plural, name, metadata=(), **body):
        return self.put(plural, {"metadata": {"name": name, **dict(metadata)}, **body})

    def change(self, plural, name, patch):
        new = merged(old := self.objects[plural, name], patch)
        return old if new == old else self._store(plural, new)

    def remove(self, plural, name):
        if self.objects[plural, name]["metadata"].get("finalizers"):
            return self.change(plural, name, {"metadata": {"deletionTimestamp": clock.now()}})
        last = self.objects.pop((plural, name))
        self.on_change()
        return merged(last, {"metadata": {"deletionGracePeriodSeconds": None}})

    async def request(self, method, path, body=None, *, query=None, content_type=""):
        if not (match := _PATH.fullmatch(path)):
            raise NotFound(404, "no such group")
        namespace, plural, name, part = match.groups()
        name, query, body = _name(Key(namespace, name)) if name else "", query or {}, _copy(body)
        if method == "GET" and not name:
            found = [item for item in self.all(plural) if _selected(item, namespace, query)]
            return {"items": _copy(found), "metadata": {"resourceVersion": "0"}}
        if method == "POST" and not name:
            body = self.admit(plural, body)
        fault = None
        if method != "GET":
            self.writes += 1
            fault = self.fault(method, path)
        dry, before = query.get("dryRun") or (body or {}).get("dryRun"), dict(self.objects)
        answer = self._serve(method, plural, name, part, body, content_type)
        self.objects = before if dry else self.objects
        if fault:
            raise fault if isinstance(fault, BaseException) else ApiError(0, "timed out")
        return _copy(answer)

    def _serve(self, method, plural, name, part, body, content_type):
        if part == "token":
            self.tokens += 1
            expiry = clock.format_time(time.time() + body["spec"]["expirationSeconds"])
            return {"status": {"token": f"token-{self.tokens}", "expirationTimestamp": expiry}}
        old = self.objects.get((plural, name))
        if not name or (old is None and "apply" in content_type and not part):
            return self._create(plural, body)
        if old is None:
            raise NotFound(404, "not found")
        wanted = (body or {}).get("preconditions") or (body or {}).get("metadata", {})
        if any(wanted.get(k) not in (None, old["metadata"][k]) for k in ("uid", "resourceVersion")):
            raise Conflict(409, "has been modified")
        if method == "DELETE":
            return self.remove(plural, name)
        if part == "binding":
            bound = self.change(plural, name, {"spec": {"nodeName": body["target"]["name"]}})
            self.on_write(kinds.POD, _copy(bound))  # In place of the watch.
        if "strategic" in content_type and "status" in body:
            body["status"] = _strategic(old["status"], body["status"])
        return self.change(plural, name, body) if method == "PATCH" else old

    def _create(self, plural, body):
        if plural == "selfsubjectreviews":
            return {"metadata": {"creationTimestamp": clock.now()}}
        if plural == "events":
            self.events.append(body["reason"])
        if (plural, _name(Key.of(body))) in self.objects:
            raise Conflict(409, "already exists")
        return self.put(plural, body)

    def _store(self, plural, body):
        body = merged(body, {"metadata": {"resourceVersion": next(self._versions)}})
        place, metadata = (plural, _name(Key.of(body))), body["metadata"]
        old, self.objects[place] = self.objects.get(place, body), body
        if self._lifecycle:
            metadata["generation"] += old.get("spec") != body.get("spec")
            if "deletionTimestamp" in metadata and not metadata.get("finalizers"):
                del self.objects[place]
        self.on_change()
        return body


def relist(store, bodies):
    """In place of the watch."""
    store.keep_only(set(map(Key.of, bodies)), str(10**9))
    for body in bodies:
        store.put(body)


def _name(key):
    return key.name if key.namespace == "default" else str(key)


def _copy(value):
    return json.loads(json.dumps(value))


def _selected(body, namespace, query):
    """Of selectors, it knows `name=value` and a bare name."""
    labels = body["metadata"].get("labels", {})

    def field(path):
        return functools.reduce(lambda found, step: (found or {}).get(step), path.split("."), body)

    for selector, read in (("labelSelector", labels.get), ("fieldSelector", field)):
        for term in filter(None, query.get(selector, "").split(",")):
            name, equals, value = term.partition("=")
            found = read(name)
            if found is None or (equals and value not in (found, json.dumps(found))):
                return False
    return namespace in (None, Key.of(body).namespace)


def _strategic(old, status):
    """Conditions are merged by their type, and empty fields are dropped."""
    both = [*old.get("conditions", []), *status.get("conditions", [])]
    conditions = list({item["type"]: item for item in both}.values())
    return {name: value or None for name, value in status.items()} | {"conditions": conditions}
