"""A kubelet port with fake processes behind it, and the clients that talk to it."""

import asyncio
import base64
import collections
import contextlib
import json

import aiohttp
from aiohttp import web

from vkubelet.api.streaming import commands, forwarding, frames
from vkubelet.api.streaming.backends import StreamError

V4 = "v4.channel.k8s.io"
EXEC = "/exec/ns/pod/c?input=1&output=1&error=1"
FORWARD = "/portForward/ns/pod"
ERROR, STDIN, STDOUT, STDERR = 1, 3, 5, 7
REFUSED_PORT = 81
BLOCK = bytes(range(256)) * 256


class FakeEcho:
    """A process or a connection that sends back its input, and holds only one chunk of it."""

    def __init__(self):
        self.chunks = asyncio.Queue(1)
        self.sizes = asyncio.Queue()
        self.freeing, self.may_free, self.freed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.may_free.set()

    async def write(self, data):
        await self.chunks.put(data)

    async def end_input(self):
        await self.chunks.put(b"")

    async def resize(self, width, height):
        self.sizes.put_nowait((width, height))

    async def read(self):
        data = await self.chunks.get()
        if data == b"fail":
            raise StreamError("the node is down")
        if data == b"crash":
            raise KeyError("a secret")
        return b"" if data == b"quit" else data

    async def wait(self, stdout, stderr):
        while data := await self.read():
            await stdout(data)
        await stderr(b"bye")
        return 7


class FakeDeaf(FakeEcho):
    async def write(self, data):
        await asyncio.Event().wait()

    async def end_input(self):
        pass


class FakeClosedInput(FakeEcho):
    async def write(self, data):
        self.chunks.put_nowait(b"quit")
        raise StreamError("broken pipe")


class FakeTalker(FakeEcho):
    async def wait(self, stdout, stderr):
        await stdout(BLOCK * 4)
        return 0


class FakeKubelet:
    def __init__(self):
        self.kind = FakeEcho
        self.opened = asyncio.Queue()
        self.stack = contextlib.AsyncExitStack()

    @contextlib.asynccontextmanager
    async def open(self, port=80):
        if port == REFUSED_PORT or self.kind is None:
            raise StreamError("refused")
        fake = self.kind()
        self.opened.put_nowait(fake)
        try:
            yield fake
        finally:
            fake.freeing.set()
            await asyncio.sleep(0)
            await fake.may_free.wait()
            fake.freed.set()

    async def handle(self, request):
        self.transport = request.transport
        # The Python client speaks to the API server, which renames these.
        if request.path.endswith("/exec"):
            return await commands.serve(request, commands.Options(*[True] * 3, False), self.open)
        if request.path.endswith("/portforward"):
            request = request.clone(rel_url=f"/?port={request.query['ports']}")
        elif request.path != FORWARD:
            return await commands.serve(request, commands.Options.of(request.query), self.open)
        return await forwarding.serve(request, self.open)

    async def listen(self, context=None):
        app = web.Application()
        app.router.add_route("*", "/{rest:.*}", self.handle)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        self.port = runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = await self.stack.enter_async_context(aiohttp.ClientSession(self.url))

    async def spdy(self, path, *protocols, method="POST", context=None):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, ssl=context)
        self.stack.callback(writer.transport.abort)
        lines = [f"{method} {path} HTTP/1.1", "Host: x", "Connection: Upgrade", "Upgrade: SPDY/3.1"]
        lines += [f"X-Stream-Protocol-Version: {protocol}" for protocol in protocols]
        writer.write("\r\n".join([*lines, "", ""]).encode())
        head = await reader.readuntil(b"\r\n\r\n")

        async def write(data):
            writer.write(data)
            await writer.drain()

        client = SpdyClient(lambda: reader.read(1 << 20), write)
        client.head, client.transport = head.decode(), writer.transport
        return client

    async def exec(self, protocol=V4, path=EXEC, **options):
        client = await self.spdy(path, protocol, **options)
        await client.open("error", "stdin", "stdout", "stderr")
        return client

    async def websocket(self, path, protocol):
        return await self.http.ws_connect(path, protocols=[protocol] if protocol else [])


class SpdyClient:
    def __init__(self, read, write):
        self.read, self.write = read, write
        self.encoder, self.decoder = frames.Encoder(), frames.Decoder()
        self.frames, self.ended = [], set()
        self.data = collections.defaultdict(bytearray)
        self.last = -1

    async def send(self, *sent):
        await self.write(b"".join(map(self.encoder.encode, sent)))

    async def open(self, *kinds, **headers):
        for kind in kinds:
            self.last += 2
            await self.send(frames.SynStream(self.last, {"streamType": kind, **headers}))
        return self.last

    async def connect(self, port=80):
        data = await self.open("error", "data", port=str(port), requestID=str(self.last))
        return data, data - 2

    async def step(self):
        data = await self.read()
        for frame in self.decoder.feed(data):
            if isinstance(frame, frames.Data):
                assert frame.stream not in self.ended
                self.data[frame.stream] += frame.data
            else:
                self.frames.append(frame)
            if isinstance(frame, frames.Reset) or getattr(frame, "fin", False):
                self.ended.add(frame.stream)
        return data

    async def until(self, condition):
        while not condition():
            assert await self.step(), "The server closed the connection."

    async def result(self, *streams):
        await self.until(lambda: self.ended >= set(streams))
        return [bytes(self.data[stream]) for stream in streams]

    async def closed(self):
        while await self.step():
            pass


async def channels_of(websocket):
    channels = collections.defaultdict(bytes)
    async for message in websocket:
        if message.type is aiohttp.WSMsgType.TEXT:
            channels[int(message.data[0])] += base64.b64decode(message.data[1:])
        else:
            channels[message.data[0]] += message.data[1:]
    assert websocket.close_code == 1000
    return channels


async def flood(send):
    """Fail if the server takes far more than its own buffers and the kernel's can hold."""
    for _ in range((128 << 20) // len(BLOCK)):
        await send()
        await asyncio.sleep(0)
    raise AssertionError("There is no back-pressure.")


def exit_code(status):
    status = json.loads(status)
    assert (status["status"], status["reason"]) == ("Failure", "NonZeroExitCode")
    [cause] = status["details"]["causes"]
    assert cause["reason"] == "ExitCode"
    return int(cause["message"])
