"""Mutates valid SPDY conversations and plays them to exec and port-forward, in memory.

The only acceptable failure is ProtocolError. Nothing may hang, be logged as an error, keep a back
end or a task, or take more than a fixed amount of memory.
"""

import argparse
import asyncio
import collections
import contextlib
import gc
import logging
import random
import resource
import struct
import time
import zlib

from vkubelet.api.streaming import commands, forwarding, frames, limits, wires
from vkubelet.api.streaming.backends import StreamError
from vkubelet.api.streaming.dictionary import DICTIONARY
from vkubelet.api.streaming.errors import ProtocolError

GROWTH_MIB = 16
HANG_SECONDS = 10
EDGES = [0, 1, 2, 0xFF, 0xFFFF, 0xFFFFFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]
# About all that one control frame can inflate to, and twice what a whole run may gain.
BOMB_MIB = 2 * GROWTH_MIB


class FakeWire(wires.Wire):
    def __init__(self, chunks):
        super().__init__()
        self.chunks = collections.deque(chunks)
        self.decoder = frames.Decoder()

    async def _receive(self):
        # Give the back ends a few turns, as a network would.
        for _ in range(3):
            await asyncio.sleep(0)
        return self.chunks.popleft() if self.chunks else None

    async def _transmit(self, message):
        try:
            list(self.decoder.feed(message.data))
        except ProtocolError as error:
            raise AssertionError("The server sent a bad frame.") from error

    def _say_goodbye(self):
        pass


class FakeEcho:
    """Both a process and a connection."""

    def __init__(self):
        self.chunks = asyncio.Queue()

    async def write(self, data):
        self.chunks.put_nowait(data)

    async def end_input(self):
        self.chunks.put_nowait(b"")

    async def resize(self, width, height):
        assert 0 < width <= 0xFFFF and 0 < height <= 0xFFFF

    async def read(self):
        return await self.chunks.get()

    async def wait(self, stdout, stderr):
        while data := await self.read():
            await stdout(data)
        return 3


class FakeBackEnds:
    def __init__(self):
        self.opened = self.freed = 0

    @contextlib.asynccontextmanager
    async def open(self, port=80):
        if port != 80:
            raise StreamError("connection refused")
        self.opened += 1
        try:
            yield FakeEcho()
        finally:
            await asyncio.sleep(0)
            self.freed += 1


class Errors(logging.Handler):
    count = 0

    def emit(self, record):
        self.count += 1
        print(self.format(record))


def exec_frames(chance):
    names = ["error", "stdin", "stdout", "resize"]
    return [
        *(frames.SynStream(2 * i + 1, {"streamtype": name}) for i, name in enumerate(names)),
        frames.Data(7, b'{"Width":80,"Height":24}\n{"Width":1,"Height":2}\n'),
        frames.Data(3, chance.randbytes(chance.randrange(40))),
        frames.Ping(1),
        frames.Headers(3, {"a": "b"}),
        frames.Data(3, b"last", fin=True),
        frames.Reset(5, frames.ResetStatus.CANCEL),
        frames.GoAway(0),
    ]


def forward_frames(chance):
    result = []
    for request in range(chance.randint(1, 4)):
        errors, data = 4 * request + 1, 4 * request + 3
        headers = {"port": chance.choice(["80", "80", "81"]), "requestid": str(request)}
        result += [
            frames.SynStream(errors, {**headers, "streamtype": "error"}),
            frames.Data(errors, b"", fin=True),
            frames.SynStream(data, {**headers, "streamtype": "data"}),
            frames.Data(data, chance.randbytes(chance.randrange(40))),
            chance.choice([frames.Data(data, b"", fin=True), frames.Reset(data, 5)]),
        ]
    return [*result, frames.Ping(3), frames.GoAway(0)]


def mutate(chance, data):
    data, at = bytearray(data), chance.randrange(len(data) + 1)
    match chance.randrange(5):
        case 0 if at < len(data):
            data[at] ^= 1 << chance.randrange(8)
        case 1:
            data[at : at + 4] = chance.choice(EDGES).to_bytes(4)
        case 2:
            del data[at : at + chance.randint(1, 16)]
        case 3:
            data[at:at] = chance.randbytes(chance.randint(1, 16))
        case _:
            data[at:at] = data[chance.randrange(at + 1) : at]
    return bytes(data)


class MutatingDeflater:
    """Damages header blocks before compression. Damage after it seldom gets past zlib."""

    def __init__(self, chance):
        self.chance = chance
        self.deflater = zlib.compressobj(zdict=DICTIONARY)
        self.flush = self.deflater.flush

    def compress(self, block):
        damaged = self.chance.random() < 0.05
        return self.deflater.compress(mutate(self.chance, block) if damaged else block)


def bomb():
    deflater = zlib.compressobj(9, zdict=DICTIONARY)
    block = b"".join(deflater.compress(bytes(1 << 20)) for _ in range(BOMB_MIB))
    body = (struct.pack("!I6x", 1) + block)[: limits.CONTROL_FRAME_BYTES]
    return struct.pack("!II", 0x80030001, len(body)) + body


def conversation(chance, script):
    """Mutate whole frames, then what they hold, then their bytes, and cut the result anywhere."""
    for _ in range(chance.randrange(3)):
        at = chance.randrange(len(script))
        frame = script[at] if chance.random() < 0.5 else script.pop(at)
        if isinstance(frame, frames.Data):
            frame = frames.Data(frame.stream, mutate(chance, frame.data), frame.fin)
        if chance.random() < 0.8:
            script.insert(chance.choice([at, chance.randrange(len(script))]), frame)
    encoder = frames.Encoder()
    encoder._deflater = MutatingDeflater(chance)
    data = b"".join(map(encoder.encode, script))
    for _ in range(chance.randrange(3)):
        data = mutate(chance, data)
    cuts = sorted(chance.randrange(len(data) + 1) for _ in range(chance.randrange(12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


async def play(chance, back_ends, zip_bomb):
    is_exec = chance.random() < 0.5
    chunks = conversation(chance, (exec_frames if is_exec else forward_frames)(chance))
    wire = FakeWire([zip_bomb] if chance.random() < 0.001 else chunks)
    if is_exec:
        options = commands.Options(stdin=True, stdout=True, stderr=False, tty=True)
        protocol = chance.choice(commands.SPDY_PROTOCOLS)
        await commands.Command(options, back_ends.open).over_spdy(wire, protocol)
    else:
        await forwarding.over_spdy(wire, back_ends.open)


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


async def fuzz(seconds, seed):
    errors, back_ends, zip_bomb = Errors(logging.ERROR), FakeBackEnds(), bomb()
    logging.getLogger().addHandler(errors)
    # Input for a stream whose fellows never came would hold each such case for a second.
    limits.LAST_INPUT_SECONDS = 0.001
    gc.freeze()
    cases = refused = 0
    baseline, deadline = peak_mib(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            try:
                async with asyncio.timeout(HANG_SECONDS):
                    await play(random.Random(f"{seed}/{cases}"), back_ends, zip_bomb)
            except ProtocolError:
                refused += 1
            assert not errors.count, "An error was logged."
            assert back_ends.opened == back_ends.freed, "A back end was not freed."
            assert len(asyncio.all_tasks()) == 1, "A task was left running."
            assert peak_mib() - baseline < GROWTH_MIB, "Memory grew."
        except Exception as error:
            error.add_note(f"In case {cases} of seed {seed}.")
            raise
        cases += 1
        # The collector does not count zlib's buffers, so garbage would pass for growth.
        if cases % 20 == 0:
            gc.collect()
    print(
        f"{cases} conversations, {refused} refused, {back_ends.opened} back ends opened and freed, "
        f"no other failure; peak memory grew by {peak_mib() - baseline:.1f} MiB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    asyncio.run(fuzz(arguments.seconds, arguments.seed))


if __name__ == "__main__":
    main()
