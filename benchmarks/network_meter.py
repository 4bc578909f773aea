"""Runs in pods and on nodes for the benchmark of the network, with only the standard library."""

import json
import socket
import statistics
import sys
import threading
import time

_CHUNK = 1 << 20
_STREAM_SECONDS, _STREAMS, _CONNECTIONS = 0.5, 3, 100


def serve(port: int) -> None:
    def drain(peer: socket.socket) -> None:
        with peer:
            room = bytearray(_CHUNK)
            while peer.recv_into(room):
                pass

    with socket.create_server(("", port)) as listener:
        while True:
            peer = listener.accept()[0]
            if peer.recv(1) == b"s":
                threading.Thread(target=drain, args=[peer]).start()
            else:
                with peer:
                    peer.send(b".")


def gigabits(address: tuple[str, int]) -> float:
    """One stream, until the other end has read it all."""
    data, sent = b"s" * _CHUNK, 0
    with socket.create_connection(address) as peer:
        began = time.monotonic()
        while time.monotonic() < began + _STREAM_SECONDS:
            peer.sendall(data)
            sent += len(data)
        peer.shutdown(socket.SHUT_WR)
        peer.recv(1)
    return sent * 8 / 1e9 / (time.monotonic() - began)


def milliseconds(address: tuple[str, int]) -> float:
    """From `connect` to the answer to one byte, as a relay may accept before it has connected."""
    time.sleep(0.002)
    began = time.monotonic()
    with socket.socket() as peer:
        peer.connect(address)
        peer.send(b"?")
        peer.recv(1)
        return (time.monotonic() - began) * 1000


if __name__ == "__main__":
    if len(sys.argv) == 2:
        serve(int(sys.argv[1]))
    there = (sys.argv[1], int(sys.argv[2]))
    delay = statistics.median(milliseconds(there) for _ in range(_CONNECTIONS))
    print(json.dumps([statistics.median(gigabits(there) for _ in range(_STREAMS)), delay]))
