"""Sluice's own watch and the real kopf, against a fake API server whose watches misbehave."""

import asyncio
import contextlib
import json
import types

import pytest
from aiohttp import test_utils, web

from sluice.core.control import operating, syncing
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube import watching
from sluice.core.kube.client import Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from sluice.core.resources.sites import Site

_COMMON = {"singularName": "", "namespaced": False, "verbs": ["list", "watch", "patch"]}
_VERSION = {"version": Site.KIND.version}
DISCOVERY = {
    "versions": ["v1"],
    "groups": [{"name": Site.KIND.group, "versions": [_VERSION], "preferredVersion": _VERSION}],
    "resources": [
        _COMMON | {"kind": k.name, "name": k.plural} for k in (Site.KIND, kinds.NAMESPACE)
    ],
}


class FakeServer:
    def __init__(self, kind):
        self.kind = kind
        self.events, self.compacted, self.windows = [], 0, 0
        self.fault, self.deletion = None, {}
        self.served, self.failing_pages = 0, 0

    def note(self, type_, name):
        version = str(len(self.events) + 1)
        metadata = {"name": name, "uid": name, "resourceVersion": version, "generation": 1}
        body = {"apiVersion": self.kind.api_version, "kind": self.kind.name, "metadata": metadata}
        self.events.append({"type": type_, "object": body})

    async def answer(self, request):
        if request.method == "DELETE":
            return web.json_response(self.deletion)
        if "watch" in request.query:
            return await self._watch(request)
        last = {event["object"]["metadata"]["name"]: event for event in self.events}
        items = [event["object"] for event in last.values() if event["type"] != "DELETED"]
        if not request.path.endswith(self.kind.plural):
            return web.json_response(DISCOVERY)
        if self.fault == "silent":
            raise web.HTTPServiceUnavailable
        start = int(request.query.get("continue", 0))
        if start and self.failing_pages:
            self.failing_pages -= 1
            raise web.HTTPGone
        end = start + int(request.query.get("limit", len(items)))
        self.served += len(items[start:end])
        metadata = {"resourceVersion": str(len(self.events))}
        metadata["continue"] = str(end) if end < len(items) else ""
        return web.json_response({"items": items[start:end], "metadata": metadata})

    async def _watch(self, request):
        if self.fault == 401:
            self.fault = None
            raise web.HTTPUnauthorized
        response, since = web.StreamResponse(), int(request.query["resourceVersion"])
        await response.prepare(request)
        if self.fault == "silent":
            await asyncio.Future()
        if code := self.fault or (since < self.compacted and 410):
            self.fault, events = None, [{"type": "ERROR", "object": {"code": code}}]
        else:
            events = self.events[since:]
        await response.write("".join(json.dumps(event) + "\n" for event in events).encode())
        if not code:
            await asyncio.sleep(float(request.query["timeoutSeconds"]))
            self.windows += 1
        return response


async def until(probe):
    async with asyncio.timeout(30):
        while not probe():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@pytest.fixture(params=[kinds.NODE, Site.KIND], ids=["own watch", "kopf"])
async def world(monkeypatch, request):
    monkeypatch.setattr(watching, "WINDOW_SECONDS", 0.03)
    monkeypatch.setattr(watching, "GRACE_SECONDS", 0.1)
    monkeypatch.setattr(syncing, "RESTART_SECONDS", 0.5)
    for module in (syncing, operating):
        monkeypatch.setattr(module, "PAUSE_SECONDS", 0.01)
    fake, app = FakeServer(request.param), web.Application()
    fake.note("ADDED", "old")
    app.router.add_route("*", "/{path:.*}", fake.answer)
    async with test_utils.TestServer(app) as server:
        credentials = types.SimpleNamespace(
            server=str(server.make_url("")), ssl_context=lambda: False, authorization=lambda: None
        )
        async with Client(credentials) as api:
            runtime = Runtime(api, Scope())
            store = runtime.store(fake.kind)
            running = asyncio.create_task(runtime.run())
            await until(lambda: fake.windows)
            yield fake, runtime, lambda: [body["metadata"]["name"] for body in store.all()]
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running


async def test_a_quiet_watch_is_not_stale_and_a_silent_one_is_resumed(world):
    fake, runtime, names = world
    await until(lambda: fake.windows > 6 and runtime.staleness() == 0)
    fake.fault = "silent"
    await until(lambda: runtime.staleness() > 0)
    fake.note("DELETED", "old")
    fake.note("ADDED", "new")
    fake.fault = None
    await until(lambda: names() == ["new"] and runtime.staleness() == 0)


@pytest.mark.parametrize("fault", [410, 500, 401])
async def test_what_was_deleted_while_a_watch_was_broken_is_dropped(world, fault):
    fake, runtime, names = world
    fake.note("DELETED", "old")
    fake.fault, fake.compacted = fault, len(fake.events)
    await until(lambda: names() == [] and runtime.staleness() == 0 and not fake.fault)
    windows = fake.windows
    await until(lambda: fake.windows > windows + 1)


@pytest.mark.parametrize("world", [kinds.NODE], indirect=True)
async def test_a_long_list_is_read_once_in_pages_and_again_if_it_breaks_off(world):
    fake, runtime, names = world
    assert fake.served == 1
    fake.note("DELETED", "old")
    for number in range(1200):
        fake.note("ADDED", f"n{number}")
    fake.fault, fake.compacted, fake.failing_pages = 410, len(fake.events), 1
    await until(lambda: len(names()) == 1200 and "old" not in names() and not runtime.staleness())
    assert fake.failing_pages == 0


async def test_a_deletion_shows_in_the_cache_before_the_watch_tells_of_it(world):
    fake, runtime, names = world
    ending = {"name": "old", "uid": "old", "resourceVersion": "9", "deletionTimestamp": "now"}
    for held in ({"finalizers": ["x"]}, {"deletionGracePeriodSeconds": 30}):
        fake.deletion = {"metadata": ending | held}
        await runtime.api.delete(fake.kind, Key("", "old"))
        assert runtime.store(fake.kind).all()[0]["metadata"]["deletionTimestamp"]
    fake.deletion = {"kind": "Status", "metadata": {}, "details": {"uid": "old"}}
    await runtime.api.delete(fake.kind, Key("", "old"))
    assert names() == []


async def test_a_listener_that_fails_loses_no_other_change(world):
    fake, runtime, names = world
    runtime.store(fake.kind).subscribe(lambda old, new: 1 / 0)
    fake.note("ADDED", "first")
    fake.note("ADDED", "second")
    await until(lambda: sorted(names()) == ["first", "old", "second"])


@pytest.mark.parametrize("world", [kinds.NODE], indirect=True)
async def test_a_watch_that_always_ends_early_starts_again_from_a_list(world, monkeypatch):
    fake, _, names = world
    cut = asyncio.Event()

    async def cut_short(self, api):
        cut.set()
        await asyncio.sleep(watching.WINDOW_SECONDS / 2)
        yield []

    # Long enough that a busy machine cannot make half a window look like a whole one.
    monkeypatch.setattr(watching, "WINDOW_SECONDS", 2)
    monkeypatch.setattr(watching.Watch, "_window", cut_short)
    await cut.wait()
    fake.note("DELETED", "old")
    fake.note("ADDED", "new")
    await until(lambda: "old" not in names())
    assert names() == ["new"]
