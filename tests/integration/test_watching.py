"""Watches, kopf and a Runtime against a throwaway API server. It needs root, but no lab."""

import asyncio
import contextlib
import logging
import urllib.parse

import pytest

from sluice.core.control.reconciling import Reconciler
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.kube import watching
from sluice.core.kube.caching import Cache
from sluice.core.kube.client import ApiError, Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from sluice.core.resources.sites import Site


class Cable:
    """A way to the API server that can be cut."""

    def __init__(self, server):
        self.whole = True
        self._port, self._writers = urllib.parse.urlsplit(server).port, []

    def cut(self):
        self.whole = False
        for writer in self._writers:
            writer.transport.abort()

    async def carry(self, reader, writer):
        with contextlib.closing(writer):
            if self.whole:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
                self._writers += [writer, far_writer]
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while piece := await reader.read(65536):
                writer.write(piece)


class SiteNoter(Reconciler[Site]):
    model = Site

    async def reconcile(self, resource):
        resource.set_condition("Ready", True, "Seen")


@pytest.fixture
async def api(kubeconfig):
    async with Client(Credentials(kubeconfig)) as client:
        yield client


@pytest.fixture
async def namespace(api):
    made = await api.create(kinds.NAMESPACE, {"metadata": {"generateName": "watched-"}})
    return made["metadata"]["name"]


@pytest.fixture
async def cabled(kubeconfig):
    """A cable, and a client that goes through it."""
    credentials = Credentials(kubeconfig)
    cable = Cable(credentials.server)
    async with await asyncio.start_server(cable.carry, "127.0.0.1", 0) as server:
        credentials.server = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with Client(credentials) as client:
            yield cable, client
        cable.cut()


@contextlib.asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def until(probe, seconds=20):
    async with asyncio.timeout(seconds):
        while not probe():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def named(namespace, name, **fields):
    return {"metadata": {"namespace": namespace, "name": name, "labels": {"in": "yes"}}, **fields}


async def test_a_watch_follows_its_selection_and_resumes_after_a_cut(api, namespace, cabled):
    (cable, far), kind, key = cabled, kinds.CONFIG_MAP, Key(namespace, "a")
    for where in (namespace, "default"):
        await api.create(kind, named(where, "a", data={"n": "1"}))
    cache = Cache(lambda body: body["data"]["n"])
    watch = watching.Watch(kind, cache, namespace, labelSelector="in=yes")
    await watch.fill(far)
    assert cache.items == {key: "1"}
    following = asyncio.create_task(watch.follow(far))
    for label, number, kept in (
        ("yes", "2", {key: "2"}),
        ("no", "3", {}),
        ("yes", "4", {key: "4"}),
    ):
        await api.patch(kind, key, {"metadata": {"labels": {"in": label}}, "data": {"n": number}})
        await until(lambda kept=kept: cache.items == kept)
    cable.cut()
    with pytest.raises(ApiError, match="has broken"):
        await following
    await api.delete(kind, key)
    cable.whole = True
    async with running(watch.follow(far)):
        await until(lambda: not cache.items)


async def test_kopf_brings_each_edit_to_the_reconciler(api, namespace, cabled, monkeypatch, caplog):
    monkeypatch.setattr(watching, "WINDOW_SECONDS", 600)  # So that no list brings them.
    caplog.set_level(logging.INFO, "sluice")
    runtime, key = Runtime(cabled[1], Scope(namespace)), Key(namespace, "s")
    store = SiteNoter(runtime).store

    def observed():
        return (store.get(key) or {}).get("status", {}).get("observedGeneration")

    await api.create(Site.KIND, named(namespace, "s", spec={}))
    await api.create(Site.KIND, named("default", "elsewhere", spec={}))
    async with running(runtime.run()):
        await until(lambda: observed() == 1)
        for generation in (2, 3):
            await api.patch(Site.KIND, key, {"spec": {"quota": {"instances": generation}}})
            await until(lambda generation=generation: observed() == generation)
        metadata = (await api.get(Site.KIND, key))["metadata"]
        assert "kopf" not in str([metadata.get("annotations"), metadata["finalizers"]])
        await api.delete(Site.KIND, key)
        await until(lambda: not store.all())
    assert f"Site {key} is at generation 3" in caplog.messages


async def test_a_runtime_tells_of_a_cut_and_catches_up(api, namespace, cabled, monkeypatch):
    monkeypatch.setattr(watching, "WINDOW_SECONDS", 1)
    monkeypatch.setattr(watching, "GRACE_SECONDS", 1)
    (cable, far), bodies = cabled, {Site.KIND: {"spec": {}}, kinds.SECRET: {}}
    runtime = Runtime(far, Scope(namespace))
    stores = [runtime.store(kind) for kind in bodies]

    def names():
        return [Key.of(body).name for store in stores for body in store.all()]

    for kind, fields in bodies.items():
        await api.create(kind, named(namespace, "old", **fields))
    async with running(runtime.run()):
        await until(lambda: names() == ["old", "old"])
        cable.cut()
        for kind, fields in bodies.items():
            await api.delete(kind, Key(namespace, "old"))
            await api.create(kind, named(namespace, "new", **fields))
        await until(runtime.staleness)
        cable.whole = True
        await until(lambda: names() == ["new", "new"] and not runtime.staleness())
