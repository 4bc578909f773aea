import asyncio
import contextlib
import json
import re

import aiohttp
import pytest

from sluice.core.control.ports import Address
from sluice.core.kube.credentials import Given
from sluice.dashboard import server
from sluice.dashboard.live import sources
from sluice.dashboard.settings import Settings
from tests import support
from tests.unit import builders
from tests.unit.sluice.dashboard.fake_cluster import FakeCluster


class FakePage:
    """Asks and listens as the page does."""

    def __init__(self, session, url, printed):
        self.session, self.url, self.printed = session, url, printed
        self.secret, self.tables = "", {}

    @property
    def link_token(self):
        return re.findall(r"#token=(\S+)", "\n".join(self.printed))[-1]

    def open(self, method, path, token=None, headers=(), **options):
        headers = {"Authorization": f"Bearer {token or self.secret}", **dict(headers)}
        return self.session.request(method, f"{self.url}api/v1{path}", headers=headers, **options)

    async def ask(self, method, path, token=None, **options):
        async with self.open(method, path, token, **options) as response:
            return response.status, await response.json()

    async def sign_in(self, token=None):
        self.secret = (await self.ask("POST", "/session", token or self.link_token))[1]["secret"]
        return self

    def take(self, message):
        if name := message.get("table"):
            kept = {} if message.get("whole") else self.tables[name]
            kept = kept | {row["id"]: row for row in message.get("rows", [])}
            self.tables[name] = {k: v for k, v in kept.items() if k not in message.get("gone", [])}
            if message.get("withdrawn"):
                del self.tables[name]

    async def until(self, stream, test):
        async with asyncio.timeout(20):
            async for line in stream.content:
                self.take(json.loads(line))
                with contextlib.suppress(KeyError):
                    if test(self.tables):
                        return
        raise AssertionError(f"The stream has ended with {self.tables}")


@pytest.fixture
async def cluster(monkeypatch):
    for name in ("RETRY_SECONDS", "MAX_RETRY_SECONDS", "POLL_SECONDS", "DENIED_SECONDS"):
        monkeypatch.setattr(sources, name, 0.05)
    fake, port = FakeCluster(), support.free_port()
    fake.put("hosts", builders.host("h").to_json())
    fake.credentials = Given(f"http://127.0.0.1:{port}", None, header="Bearer admin-token")
    async with fake.serving(port):
        yield fake


@pytest.fixture
async def serve(cluster):
    async def start(host="127.0.0.1", **options):
        settings = Settings(
            cluster.credentials,
            Address(host, support.free_port()),
            "default",
            **options,
        )
        printed, ready = [], asyncio.Event()
        serving = asyncio.create_task(
            server.serve(settings, lambda line: (printed.append(line), ready.set()))
        )
        serving.add_done_callback(lambda _: ready.set())
        running.append(serving)
        await ready.wait()
        if serving.done():
            serving.result()
        return FakePage(session, f"http://127.0.0.1:{settings.address.port}/", printed)

    running = []
    async with aiohttp.ClientSession() as session:
        yield start
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)
