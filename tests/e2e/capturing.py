"""Records every frame on the link between the lab's sites, and tells WireGuard from the rest."""

import contextlib
import socket
import struct
import threading

from sluice.core import local_lab
from sluice.lab import network, sites

_EVERY_PROTOCOL = 3
_SO_RCVBUFFORCE, _SOL_PACKET, _PACKET_STATISTICS = 33, 263, 6
# By message type: a handshake's two halves, and a cookie. Type 4 is data, of 32 bytes or more.
_LENGTHS = {1: 148, 2: 92, 3: 64}


@contextlib.contextmanager
def link():
    """Yields a list that grows. It fails if a frame was missed."""

    def tap():
        opened = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        opened.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
        opened.bind((sites.LINK, _EVERY_PROTOCOL))
        opened.settimeout(0.1)
        return opened

    def record():
        while True:
            try:
                frames.append(listener.recv(1 << 17))
            except TimeoutError:
                if done.is_set():
                    return

    frames, done = [], threading.Event()
    with local_lab.run_inside(tap, network.path(sites.router(sites.NEAR))) as listener:
        recorder = threading.Thread(target=record)
        recorder.start()
        try:
            yield frames
        finally:
            done.set()
            recorder.join()
        _, missed = struct.unpack("II", listener.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))
        assert not missed


def is_wireguard(frame, port=51820):
    if frame[12:15] != b"\x08\x00\x45" or frame[23] != socket.IPPROTO_UDP:
        return False
    if struct.unpack("!HH", frame[34:38]) != (port, port):
        return False
    message = frame[42:]
    kind = int.from_bytes(message[:4], "little")
    return len(message) >= 32 if kind == 4 else len(message) == _LENGTHS.get(kind)


def is_refusal(frame):
    """ICMP's "port unreachable", about a WireGuard packet that came after its host had left."""
    icmp = frame[12:15] == b"\x08\x00\x45" and frame[23] == socket.IPPROTO_ICMP
    return icmp and frame[34:36] == b"\x03\x03" and is_wireguard(frame[:14] + frame[42:])


def strays(frames):
    """The start of each frame that is not WireGuard."""
    return [frame[:64].hex() for frame in frames if not is_wireguard(frame)]


def senders(frames):
    """The addresses that sent data through a tunnel, beyond keepalives."""
    data = (frame for frame in frames if is_wireguard(frame) and frame[42] == 4 and len(frame) > 74)
    return {socket.inet_ntoa(frame[26:30]) for frame in data}
