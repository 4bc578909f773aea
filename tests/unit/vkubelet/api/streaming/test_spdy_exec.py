"""Exec and attach over SPDY."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.unit.vkubelet.api.streaming.fakes import (
    BLOCK,
    ERROR,
    EXEC,
    STDERR,
    STDIN,
    STDOUT,
    V4,
    FakeClosedInput,
    FakeDeaf,
    FakeTalker,
    exit_code,
    flood,
)
from vkubelet.api.streaming import commands, frames, limits, numbered

pytestmark = pytest.mark.timeout(20)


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
