"""Port forwarding, over SPDY and WebSockets."""

import aiohttp
import pytest

from tests.unit.vkubelet.api.streaming.fakes import (
    BLOCK,
    FORWARD,
    REFUSED_PORT,
    V4,
    FakeClosedInput,
    FakeDeaf,
    FakeEcho,
    SpdyClient,
    channels_of,
)
from vkubelet.api.streaming import forwarding, frames, limits, numbered

pytestmark = pytest.mark.timeout(20)


@pytest.fixture
def forwarder(kubelet):
    return lambda: kubelet.spdy(FORWARD, forwarding.SPDY_PROTOCOL)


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
