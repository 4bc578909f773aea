"""Joins its standard streams to the runner's socket. The bridge starts it with srun."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import tty

from slurm_bridge.runner import formats, threads


def main(spool: str) -> None:
    peer = socket.socket(socket.AF_UNIX)
    try:
        with open(f"{spool}/{formats.STARTED}") as marker:
            folder, name = os.path.split(marker.read())
        # By a relative name, as a socket's path may be only 107 bytes long.
        os.chdir(folder)
        peer.connect(name)
    except OSError as error:
        sys.exit(f"The pod is not running: {error.strerror}")
    if os.isatty(1):  # srun --unbuffered gives us a terminal.
        tty.setraw(1)
    threads.start(_send, peer)
    with contextlib.suppress(OSError):
        while data := peer.recv(1 << 18):
            while data:
                data = data[os.write(1, data) :]


def _send(peer: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 18):
            peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
