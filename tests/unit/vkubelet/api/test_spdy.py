import contextlib
import struct
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vkubelet.api.streaming import frames, limits, resizes
from vkubelet.api.streaming.dictionary import DICTIONARY
from vkubelet.api.streaming.errors import ProtocolError

# What kubectl 1.34 sent for `echo in | kubectl exec -i`.
KUBECTL = bytes.fromhex(
    "80030001000000290000000100000000"
    "000078f9e3c6a7c26260606004a7b392a2d4c45c6851c29a0a0a6800000000ffff"
    "800300010000001700000003000000000000c22e555c92929907000000ffff"
    "800300010000001900000005000000000000c22ac5565c92925f5a02000000ffff"
    "800300010000001500000007000000000000c229975a5404000000ffff"
    "0000000300000003696e0a0000000301000000"
    "80030003000000080000000100000005"
    "80030007000000080000000000000000"
)
STREAMS, WORDS = st.integers(1, 2**31 - 1), st.integers(0, 2**32 - 1)
HEADERS = st.dictionaries(
    st.text("abc-", max_size=5), st.text(st.characters(max_codepoint=255)), max_size=3
)
FRAMES = st.lists(
    st.one_of(
        st.builds(frames.Data, STREAMS, st.binary(), st.booleans()),
        st.builds(frames.SynStream, STREAMS, HEADERS, st.booleans()),
        st.builds(frames.SynReply, STREAMS, HEADERS, st.booleans()),
        st.builds(frames.Headers, STREAMS, HEADERS, st.booleans()),
        st.builds(frames.Reset, STREAMS, WORDS),
        st.builds(frames.Ping, WORDS),
        st.builds(frames.GoAway, STREAMS, WORDS),
    ),
    max_size=5,
)


def decode(data, step=1 << 30, decoder=frames.Decoder):
    decoder = decoder()
    return [item for at in range(0, len(data), step) for item in decoder.feed(data[at : at + step])]


def control(kind, body):
    return struct.pack("!HHI", 0x8003, kind, len(body)) + body


def syn_stream(block, flush=zlib.Z_SYNC_FLUSH, extra=b""):
    deflater = zlib.compressobj(zdict=DICTIONARY)
    compressed = deflater.compress(block) + deflater.flush(flush)
    return control(1, struct.pack("!I6x", 1) + compressed + extra)


def test_the_dictionary_is_the_specifications():
    assert (len(DICTIONARY), zlib.adler32(DICTIONARY)) == (1423, 0xE3C6A7C2)


def test_kubectl_is_understood():
    names = ["error", "stdin", "stdout", "stderr"]
    assert decode(KUBECTL) == [
        *(frames.SynStream(2 * i + 1, {"streamtype": name}) for i, name in enumerate(names)),
        frames.Data(3, b"in\n"),
        frames.Data(3, b"", fin=True),
        frames.Reset(1, frames.ResetStatus.CANCEL),
        frames.GoAway(0),
    ]


@given(FRAMES, st.integers(1, 100))
def test_frames_come_back_however_the_bytes_are_cut(sent, step):
    assert decode(b"".join(map(frames.Encoder().encode, sent)), step) == sent


@given(st.integers(0, len(KUBECTL)), st.integers(0, 4), st.binary(max_size=4))
def test_damage_is_a_protocol_error_or_nothing(at, length, replacement):
    with contextlib.suppress(ProtocolError):
        decode(KUBECTL[:at] + replacement + KUBECTL[at + length :])


@given(st.sampled_from([4, 9, 10, 0xFFFF]), st.binary())
def test_other_control_frames_are_skipped(kind, body):
    assert decode(control(kind, body) + control(6, b"\0\0\0\1")) == [frames.Ping(1)]


def test_header_names_lose_their_case():
    block = b"\0\0\0\1" + b"\0\0\0\4Port" + b"\0\0\0\2Ab"
    assert decode(syn_stream(block)) == [frames.SynStream(1, {"port": "Ab"})]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (struct.pack("!II", 1, limits.DATA_FRAME_BYTES + 1), "over the limit"),
        (struct.pack("!II", 0x80030004, limits.CONTROL_FRAME_BYTES + 1), "over the limit"),
        (struct.pack("!II", 0x80020006, 4), "version 2"),
        (struct.pack("!II", 0, 0), "no stream"),
        (control(6, b""), "PING"),
        (control(1, b"\0\0\0\1"), "do not add up"),
        (control(1, struct.pack("!I6x", 1) + b"not zlib"), "does not inflate"),
        (syn_stream(b"\xff\xff\xff\xff"), "headers"),
        (syn_stream(b"\0\0\0\1\xff\xff\xff\xff"), "do not add up"),
        (syn_stream(b"\0\0\0\0more"), "do not add up"),
        (syn_stream(b"\0\0\0\0", zlib.Z_FINISH, b"more"), "after the end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_refused_at_once(data, complaint):
    with pytest.raises(ProtocolError, match=complaint):
        decode(data)


def test_a_zip_bomb_is_not_inflated():
    bomb = syn_stream(bytes(8 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match="header block is over"):
            decode(bomb)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@given(st.lists(st.tuples(st.integers(1, 0xFFFF), st.integers(1, 0xFFFF))), st.integers(1, 60))
def test_sizes_come_back_however_the_bytes_are_cut(sizes, step):
    data = b"".join(b'{"Width":%d,"Height":%d}\n' % size for size in sizes)
    assert decode(data, step, resizes.Decoder) == sizes


@pytest.mark.parametrize(
    "data",
    [b"}", b"[{}", b"\xff}", b'{"Width":-1}', b'{"Width":"1"}', b" " * (limits.RESIZE_BYTES + 1)],
    ids=lambda data: repr(data[:14]),
)
def test_a_bad_size_is_refused(data):
    with pytest.raises(ProtocolError):
        decode(data, decoder=resizes.Decoder)
