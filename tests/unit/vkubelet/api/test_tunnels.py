"""Both real ends of a tunnel, over a socket pair in place of the bridge and srun."""

import asyncio
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_bridge.runner import frames, threads
from slurm_bridge.runner.access import tunnels as runner_side
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.frames import Frame
from vkubelet.api import tunnels
from vkubelet.api.streaming.backends import StreamError

FRAMES = st.builds(Frame, st.integers(0, frames.CLOSE), st.integers(0, 2**32 - 1), st.binary())


@given(st.lists(FRAMES), st.integers(1, 30))
def test_frames_survive_any_cutting(sent, size):
    data, decoder = b"".join(frame.encode() for frame in sent), frames.Decoder()
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert [frame for piece in pieces for frame in decoder.feed(piece)] == sent


def fake_session(channel, request):
    if request == "refuse":
        raise StartError("no such program")
    channel.send(frames.OPEN)
    while request == "flood" and not channel.closed:
        channel.send(frames.DATA, bytes(frames.MAX_DATA))
    for frame in channel.incoming():
        if frame.kind == frames.END_OF_DATA:
            break
        channel.send(frames.DATA, frame.data)
    return 7


@pytest.fixture
async def tunnel():
    ours, theirs = socket.socketpair()
    threads.start(runner_side.Tunnel(theirs, fake_session).serve)
    reader, writer = await asyncio.open_connection(sock=ours)

    async def send(outgoing):
        async for data in outgoing:
            writer.write(data)

    async def connect(outgoing):
        sending = asyncio.create_task(send(outgoing))
        try:
            await reader.readuntil(frames.GREETING)
            while data := await reader.read(1 << 16):
                yield data
        finally:
            sending.cancel()

    opened = tunnels.Tunnel(connect)
    yield opened
    opened.task.cancel()
    writer.close()


async def test_a_channel_that_nobody_reads_stalls_no_other(tunnel):
    sent, echoed = bytes(range(256)) * (frames.WINDOW // 64), bytearray()

    async def keep(data):
        echoed.extend(data)

    async def feed():
        await echo.write(sent)
        await echo.end_input()

    async with tunnel.open("flood"), tunnel.open("echo") as echo:
        code, _ = await asyncio.gather(echo.wait(keep, keep), feed())
    assert (code, echoed) == (7, sent)


async def test_a_refusal_reaches_its_caller(tunnel):
    with pytest.raises(StreamError, match="no such program"):
        async with tunnel.open("refuse"):
            pass


@given(st.lists(st.builds(Frame, st.integers(0, 7), st.just(1), st.binary(max_size=5))))
def test_whatever_a_runner_sends_a_session_ends_with_a_code_or_an_error(forged):
    async def connect(outgoing):
        await anext(outgoing)
        for frame in forged:
            yield frame.encode()

    async def drop(data):
        pass

    async def play():
        opened = tunnels.Tunnel(connect)
        try:
            async with opened.open({}) as channel:
                assert isinstance(await channel.wait(drop, drop), int)
        except StreamError:
            await opened.task

    asyncio.run(play())
