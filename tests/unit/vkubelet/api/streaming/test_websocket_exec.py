"""Exec over WebSockets."""

import asyncio
import base64
import socket

import aiohttp
import kubernetes
import pytest

from tests.unit.vkubelet.api.streaming.fakes import (
    BLOCK,
    EXEC,
    FORWARD,
    REFUSED_PORT,
    V4,
    FakeDeaf,
    channels_of,
    exit_code,
    flood,
)
from vkubelet.api.streaming import limits, numbered

pytestmark = pytest.mark.timeout(20)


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
