"""Records what the API server shows of pods and claims, across its own outages."""

import collections
import json
import threading

import urllib3

from sluice.core.errors import SluiceError
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachine
from tests.e2e import api


class History:
    def __init__(self):
        self.outcomes = collections.defaultdict(list)
        self.running, self.gone = {}, set()
        self.claims, self.holders = [], []
        self.gaps = 0
        """How often a watch could not be resumed, and a list stood in for what it had missed."""
        self._machines, self._claims, self._done = {}, {}, threading.Event()
        notes = {kinds.POD: self._pod, Host.KIND: self._host, SluiceMachine.KIND: self._machine}
        self._threads = [
            threading.Thread(target=self._follow, args=item, daemon=True) for item in notes.items()
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def _follow(self, kind, note):
        path, version, known = kind.path("default"), None, {}
        while not self._done.is_set():
            try:
                if version is None:
                    listed = api.request("GET", path)
                    found = {item["metadata"]["uid"]: item for item in listed["items"]}
                    for uid in known.keys() - found.keys():
                        note(known[uid], gone=True)
                    for body in found.values():
                        note(body, gone=False)
                    version, known = listed["metadata"]["resourceVersion"], found
                query = f"?watch=1&timeoutSeconds=3&allowWatchBookmarks=1&resourceVersion={version}"
                for line in api.raw("GET", path + query, preload_content=False):
                    type_, body = (event := json.loads(line))["type"], event["object"]
                    if type_ == "ERROR":
                        version, self.gaps = None, self.gaps + 1
                        break
                    version = body["metadata"]["resourceVersion"]
                    if type_ != "BOOKMARK":
                        known[body["metadata"]["uid"]] = body
                        note(body, gone=type_ == "DELETED")
                    if type_ == "DELETED":  # Or the next list would tell of it again.
                        del known[body["metadata"]["uid"]]
            except (SluiceError, urllib3.exceptions.HTTPError, ValueError):
                self._done.wait(0.1)

    def _pod(self, body, gone):
        name, status = body["metadata"]["name"], body["status"]
        self.running.pop(name, None)
        job = body["metadata"].get("annotations", {}).get("sluice.dev/job-id")
        if gone:
            self.gone.add(name)
        elif status["phase"] == "Running" and job:
            self.running[name] = job
        if status["phase"] in ("Succeeded", "Failed"):
            states = [item["state"] for item in status.get("containerStatuses", [])]
            code = states[0].get("terminated", {}).get("exitCode") if states else None
            outcome = (status["phase"], code, status.get("reason", ""))
            if [outcome] != self.outcomes[name][-1:]:
                self.outcomes[name].append(outcome)

    def _host(self, body, gone):
        name, claim = body["metadata"]["name"], body["spec"].get("claim")
        if claim != self._claims.get(name):
            self._claims[name] = claim
            self.claims.append((name, claim))

    def _machine(self, body, gone):
        name, spec = body["metadata"]["name"], body["spec"]
        self._machines.pop(name, None)
        if "providerID" in spec and not gone and "deletionTimestamp" not in body["metadata"]:
            host = self._machines[name] = spec["host"]["name"]
            self.holders.append((host, [m for m, held in self._machines.items() if held == host]))
