import asyncio
import base64
import collections
import contextlib
import json
import logging
import socket
import ssl

import aiohttp
import kubernetes
import pytest
from aiohttp import web

from sluice import pki
from vkubelet.streaming import commands, forwarding, frames, limits, numbered
from vkubelet.streaming.backends import StreamError

pytestmark = pytest.mark.timeout(20)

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


@pytest.fixture
async def kubelet(caplog):
    fake = FakeKubelet()
    async with fake.stack:
        await fake.listen()
        yield fake
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


@pytest.fixture(params=["plain", "tls"])
async def context(request, kubelet, tmp_path):
    """The client's TLS context. Pausing and closing work differently under TLS."""
    if request.param == "plain":
        return None
    authority = pki.new_authority("fake")
    pair = pki.issue(authority, "fake", serves=["127.0.0.1"])
    (tmp_path / "pair").write_text(pair.certificate + pair.key)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "pair")
    await kubelet.listen(server)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.load_verify_locations(cadata=authority.certificate)
    return client


@pytest.fixture
def forwarder(kubelet):
    return lambda: kubelet.spdy(FORWARD, forwarding.SPDY_PROTOCOL)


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


def test_options_are_read_as_the_kubelet_does():
    query = {"input": "true", "output": "1", "error": "1", "tty": "1"}
    assert commands.Options.of(query) == commands.Options(False, True, False, True)
    with pytest.raises(web.HTTPBadRequest):
        commands.Options.of({"error": "1", "tty": "1"})


@pytest.mark.parametrize(
    ("offered", "expected"),
    [
        ([numbered.V5, V4, "channel.k8s.io"], f"X-Stream-Protocol-Version: {V4}"),
        ([f"v2.channel.k8s.io, {V4}"], "X-Stream-Protocol-Version: v2.channel.k8s.io"),
        ([numbered.V5], " 403 "),
        ([], " 400 "),
    ],
)
async def test_spdy_takes_the_clients_first_known_protocol(kubelet, offered, expected):
    assert expected in (await kubelet.spdy(EXEC, *offered)).head


async def test_a_request_that_does_not_upgrade_is_refused(kubelet):
    async with kubelet.http.get(EXEC, headers={"X-Stream-Protocol-Version": V4}) as response:
        assert response.status == 400


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_spdy_exec_carries_every_stream_and_the_exit_code(kubelet, method):
    client = await kubelet.exec(method=method)
    await client.send(frames.Ping(1), frames.Ping(2), frames.Data(STDIN, b"hello", fin=True))
    stdout, stderr, status = await client.result(STDOUT, STDERR, ERROR)
    assert (stdout, stderr, exit_code(status)) == (b"hello", b"bye", 7)
    assert [frame.id for frame in client.frames if isinstance(frame, frames.Ping)] == [1]


@pytest.mark.parametrize("protocol", commands.SPDY_PROTOCOLS[1:])
async def test_before_v4_a_failure_is_plain_text_and_a_success_is_nothing(kubelet, protocol):
    client = await kubelet.exec(protocol)
    await client.send(frames.Data(STDIN, b"", fin=True))
    assert (await client.result(ERROR))[0].startswith(b"command terminated with non-zero")
    kubelet.kind = FakeTalker
    assert await (await kubelet.exec(protocol)).result(ERROR) == [b""]


async def test_a_terminal_is_resized_and_a_bad_size_does_not_end_it(kubelet):
    client = await kubelet.spdy(EXEC + "&tty=1", V4)
    resize = await client.open("error", "stdin", "stdout", "resize")
    await client.send(frames.Data(resize, b'{"Width":0,"Height":0}{"width":80,"Height":24}}'))
    assert await (await kubelet.opened.get()).sizes.get() == (80, 24)
    await client.send(frames.Data(STDIN, b"still", fin=True))
    assert await client.result(STDOUT) == [b"still"]


async def test_v2_has_no_resize_stream_to_wait_for(kubelet):
    client = await kubelet.spdy(EXEC + "&tty=1", "v2.channel.k8s.io")
    await client.open("error", "stdin", "stdout")
    await kubelet.opened.get()


@pytest.mark.parametrize(
    ("path", "doing"),
    [(EXEC, "executing command in"), (EXEC.replace("exec", "attach"), "attaching to")],
)
async def test_a_failure_to_start_is_an_internal_error(kubelet, path, doing):
    kubelet.kind = None
    status, _ = await (await kubelet.exec(path=path)).result(ERROR, STDOUT)
    message = f"Internal error occurred: error {doing} container: refused"
    assert json.loads(status)["message"] == message


async def test_a_crash_is_logged_and_is_not_a_success(kubelet, caplog):
    client = await kubelet.exec()
    await client.send(frames.Data(STDIN, b"crash"))
    [status] = await client.result(ERROR)
    assert json.loads(status)["status"] == "Failure" and b"secret" not in status
    assert "a secret" in caplog.text
    caplog.clear()


async def test_input_after_the_end_is_dropped_and_the_exit_code_arrives(kubelet):
    kubelet.kind = FakeClosedInput
    client = await kubelet.exec()
    for _ in range(3 * limits.INPUT_BYTES // len(BLOCK)):
        await client.send(frames.Data(STDIN, BLOCK))
    assert exit_code(*await client.result(ERROR)) == 7


async def test_a_client_that_reads_late_and_pings_loses_no_output(kubelet):
    kubelet.kind = FakeTalker
    client = await kubelet.spdy(EXEC, V4)
    client.transport.pause_reading()
    await client.open("error", "stdin", "stdout", "stderr")
    await (await kubelet.opened.get()).freed.wait()
    await client.send(frames.Ping(1))
    client.transport.resume_reading()
    stdout, status = await client.result(STDOUT, ERROR)
    assert stdout == BLOCK * 4 and json.loads(status)["status"] == "Success"
    assert not kubelet.transport.is_closing()
    await client.send(frames.GoAway(0))
    await client.closed()


async def test_much_data_streams_both_ways(kubelet, context):
    client, count = await kubelet.exec(context=context), 3 * limits.INPUT_BYTES // len(BLOCK)
    result = asyncio.create_task(client.result(STDOUT))
    for index in range(count):
        await client.send(frames.Data(STDIN, BLOCK, fin=index == count - 1))
    assert await result == [BLOCK * count]


async def test_output_that_is_not_read_stops_the_input(kubelet, context):
    client = await kubelet.exec(context=context)
    client.transport.pause_reading()
    sender = asyncio.create_task(flood(lambda: client.send(frames.Data(STDIN, BLOCK))))
    while kubelet.transport.is_reading() or not kubelet.transport.get_write_buffer_size():
        assert not (await asyncio.wait([sender], timeout=0.005))[0]
    assert kubelet.transport.get_write_buffer_size() < 2 << 20
    sender.cancel()
    client.transport.abort()
    await (await kubelet.opened.get()).freed.wait()


async def test_a_client_that_leaves_behind_blocked_input_is_noticed(kubelet, context, monkeypatch):
    monkeypatch.setattr(limits, "PROBE_SECONDS", 0.01)
    kubelet.kind = FakeDeaf
    client = await kubelet.exec(context=context)
    sender = asyncio.create_task(flood(lambda: client.send(frames.Data(STDIN, BLOCK))))
    await client.until(lambda: frames.Ping(0xFFFFFFFF) in client.frames)
    sender.cancel()
    client.transport.abort()
    await (await kubelet.opened.get()).freed.wait()


async def test_a_websocket_that_leaves_behind_blocked_input_is_noticed(kubelet, monkeypatch):
    monkeypatch.setattr(limits, "PROBE_SECONDS", 0.01)
    kubelet.kind = FakeDeaf
    websocket = await kubelet.http.ws_connect(EXEC, autoping=False)
    sender = asyncio.create_task(flood(lambda: websocket.send_bytes(b"\0" + BLOCK)))
    while (await websocket.receive()).type is not aiohttp.WSMsgType.PONG:
        pass
    sender.cancel()
    websocket.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    await (await kubelet.opened.get()).freed.wait()


@pytest.mark.parametrize("last", [b"", frames.Encoder().encode(frames.GoAway(0)), b"\xff" * 8])
async def test_a_silent_process_is_freed_when_the_client_goes(kubelet, last):
    client = await kubelet.exec()
    process = await kubelet.opened.get()
    await client.write(last)
    if not last:
        client.transport.close()
    await process.freed.wait()


async def test_a_client_that_hangs_up_does_not_interrupt_the_freeing(kubelet):
    client = await kubelet.exec()
    process = await kubelet.opened.get()
    process.may_free.clear()
    await client.send(frames.Data(STDIN, b"quit"))
    await process.freeing.wait()
    await client.send(frames.GoAway(0))
    await client.until(lambda: frames.GoAway(STDERR) in client.frames)
    client.transport.abort()
    # A whole conversation later, the server has seen all of that.
    kubelet.kind = FakeTalker
    await (await kubelet.exec()).result(ERROR)
    process.may_free.set()
    await process.freed.wait()


@pytest.mark.parametrize("limit", ["CREATION_SECONDS", "IDLE_SECONDS"])
async def test_a_client_that_does_nothing_is_dropped(kubelet, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0.02)
    client = await kubelet.spdy(EXEC, V4)
    await client.closed()
    assert client.frames == [frames.GoAway(0)] and kubelet.opened.empty()


async def test_stream_numbers_must_rise(kubelet):
    client = await kubelet.exec()
    await client.send(frames.SynStream(STDIN, {}))
    await client.closed()


@pytest.mark.parametrize("protocol", numbered.PROTOCOLS)
async def test_websocket_exec_in_every_protocol(kubelet, protocol):
    websocket = await kubelet.websocket(EXEC, protocol)
    assert (websocket.protocol or "") == protocol
    assert (await websocket.receive()).data in (b"\1", "1")
    for number, data in [(9, b"ignored"), (0, b"\xffhello"), (0, b"quit")]:
        if "base64" in protocol:
            await websocket.send_str(f"{number}{base64.b64encode(data).decode()}")
        else:
            await websocket.send_bytes(bytes([number]) + data)
        if data.endswith(b"hello"):
            echo = (await websocket.receive()).data
            assert echo in (b"\1" + data, "1" + base64.b64encode(data).decode())
    channels = await channels_of(websocket)
    assert channels[2] == b"bye"
    if protocol.startswith("v"):
        assert exit_code(channels[3]) == 7
    else:
        assert channels[3].startswith(b"command terminated")


async def test_an_unknown_websocket_protocol_is_refused(kubelet):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await kubelet.websocket(EXEC, "v9.channel.k8s.io")


async def test_a_message_over_the_limit_ends_the_websocket(kubelet, monkeypatch):
    monkeypatch.setattr(limits, "WEBSOCKET_MESSAGE_BYTES", 100)
    websocket = await kubelet.websocket(EXEC, V4)
    process = await kubelet.opened.get()
    await websocket.send_bytes(bytes(101))
    await process.freed.wait()


async def test_input_just_before_a_websockets_close_is_delivered(kubelet):
    websocket = await kubelet.websocket(FORWARD + "?port=80", V4)
    connection, written = await kubelet.opened.get(), []

    async def write(data):
        written.append(data)

    connection.write = write
    await websocket.send_bytes(b"\0last words")
    await websocket.close()
    await connection.freed.wait()
    assert written == [b"last words"]


async def test_the_official_python_client(kubelet):
    def use():
        configuration = kubernetes.client.Configuration(host=kubelet.url)
        configuration.proxy = None
        api = kubernetes.client.CoreV1Api(kubernetes.client.ApiClient(configuration))
        shell = kubernetes.stream.stream(
            api.connect_get_namespaced_pod_exec, "pod", "ns", _preload_content=False
        )
        shell.write_stdin("héllo")
        shell.close_channel(0)
        shell.run_forever(timeout=10)
        assert (shell.read_stdout(), shell.read_stderr(), shell.returncode) == ("héllo", "bye", 7)
        shell.sock.shutdown()
        forward = kubernetes.stream.portforward(
            api.connect_get_namespaced_pod_portforward, "pod", "ns", ports=f"80,{REFUSED_PORT}"
        )
        assert forward.socket(REFUSED_PORT).recv(1) == b""
        assert forward.error(REFUSED_PORT).endswith("refused")
        forward.socket(80).sendall(b"ping")
        assert forward.socket(80).recv(4) == b"ping"
        forward.close()

    await asyncio.to_thread(use)
    for _ in range(2):
        await (await kubelet.opened.get()).freed.wait()


async def test_a_forwarded_connection_is_half_closed(forwarder):
    client = await forwarder()
    data, errors = await client.connect()
    await client.send(frames.Data(errors, b"", fin=True), frames.Data(data, b"hello", fin=True))
    assert await client.result(data, errors) == [b"hello", b""]


async def test_one_failed_connection_does_not_end_the_others(forwarder, caplog):
    client = await forwarder()
    good, _ = await client.connect()
    for port, word, cause in [
        (REFUSED_PORT, b"", b"refused"),
        (80, b"fail", b"the node is down"),
        (80, b"crash", b"see the virtual kubelet's log"),
    ]:
        data, errors = await client.connect(port)
        await client.send(frames.Data(data, word))
        message = b"error forwarding port %d to pod: %s" % (port, cause)
        assert await client.result(data, errors) == [b"", message]
    await client.send(frames.Data(good, b"fine", fin=True))
    assert await client.result(good) == [b"fine"]
    caplog.clear()


async def test_a_pod_that_stops_reading_is_no_error(kubelet, forwarder):
    kubelet.kind = FakeClosedInput
    client = await forwarder()
    data, errors = await client.connect()
    await client.send(frames.Data(data, b"more"))
    await client.result(data)
    await client.send(frames.Reset(data, frames.ResetStatus.CANCEL))
    assert await client.result(errors) == [b""]


async def test_a_blocked_connection_holds_up_no_other_and_a_reset_frees_it(kubelet, forwarder):
    kubelet.kind = FakeDeaf
    client = await forwarder()
    blocked, errors = await client.connect()
    await client.send(*[frames.Data(blocked, BLOCK)] * 8)
    connection, kubelet.kind = await kubelet.opened.get(), FakeEcho
    other, _ = await client.connect()
    await client.send(frames.Data(other, b"fine", fin=True))
    assert await client.result(other) == [b"fine"]
    await client.send(frames.Reset(blocked, frames.ResetStatus.CANCEL))
    assert await client.result(errors) == [b""]
    assert connection.freed.is_set()


async def test_a_silent_half_closed_connection_is_freed(kubelet, forwarder, monkeypatch):
    monkeypatch.setattr(limits, "HALF_CLOSED_SECONDS", 0.01)
    kubelet.kind = FakeDeaf
    client = await forwarder()
    data, errors = await client.connect()
    await client.send(frames.Data(data, b"", fin=True))
    assert await client.result(data, errors) == [b"", b""]


async def test_streams_without_a_request_id_pair_by_number(forwarder):
    client = await forwarder()
    data = await client.open("error", "data", port="80")
    await client.send(frames.Data(data, b"hello", fin=True))
    assert await client.result(data) == [b"hello"]


async def test_half_a_pair_times_out(forwarder, monkeypatch):
    monkeypatch.setattr(limits, "CREATION_SECONDS", 0.01)
    client = await forwarder()
    assert b"timed out" in (await client.result(await client.open("error", port="80")))[0]


@pytest.mark.parametrize(("kind", "port"), [("data", "0"), ("data", "65536"), ("other", "80")])
async def test_a_bad_stream_is_refused(forwarder, kind, port):
    client = await forwarder()
    await client.result(await client.open(kind, port=port))
    assert client.frames == [frames.Reset(1, frames.ResetStatus.REFUSED_STREAM)]


async def test_streams_are_refused_past_the_limit_until_some_close(forwarder, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_STREAMS", 2)
    client = await forwarder()
    for _ in range(2):
        pair, refused = await client.connect(), await client.connect()
        await client.send(frames.Data(pair[0], b"hello", fin=True))
        assert await client.result(*pair, *refused) == [b"hello", b"", b"", b""]
        assert frames.Reset(refused[0], frames.ResetStatus.REFUSED_STREAM) in client.frames


async def test_spdy_is_tunnelled_in_a_websocket(kubelet):
    websocket = await kubelet.websocket(FORWARD, forwarding.TUNNEL_PROTOCOL)
    client = SpdyClient(websocket.receive_bytes, websocket.send_bytes)
    data, errors = await client.connect()
    await client.send(frames.Data(data, b"hello", fin=True))
    assert await client.result(data, errors) == [b"hello", b""]


async def test_websocket_forwarding_has_two_channels_a_port(kubelet):
    websocket = await kubelet.websocket(f"{FORWARD}?port={REFUSED_PORT}&port=258", numbered.V5)
    await websocket.send_bytes(b"\2hello")
    await websocket.send_bytes(b"\xff\2")
    assert await channels_of(websocket) == {
        0: b"\x51\0",
        1: b"\x51\0error forwarding port 81 to pod: refused",
        2: b"\2\1hello",
        3: b"\2\1",
    }


@pytest.mark.parametrize("query", ["", "?port=", "?port=80,x", "?port=1" + ",1" * 32])
async def test_websocket_forwarding_needs_good_ports(kubelet, query):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="400"):
        await kubelet.websocket(FORWARD + query, V4)
