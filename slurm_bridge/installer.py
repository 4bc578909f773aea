"""Receives the bridge's bundle from the manager, over mutual TLS.

The bootstrap data carries this one file, and systemd starts it for each connection, with the
socket as standard input. So it imports nothing but the standard library, and never changes once
a controller has it: the protocol has a version.
"""

from __future__ import annotations

import fcntl
import hashlib
import io
import json
import os
import pathlib
import re
import shutil
import socket
import ssl
import subprocess
import sys
import zipfile
from typing import Any

MAX_BUNDLE_BYTES = 64 << 20


def serve(
    connection: socket.socket, tls: pathlib.Path, home: pathlib.Path, then: list[str]
) -> None:
    """Handle one offer, and run the command `then` after switching to a new bundle."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=str(tls / "ca.crt"))
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
    connection.settimeout(30)
    with context.wrap_socket(connection, server_side=True) as peer, peer.makefile("rwb") as stream:
        try:
            if (("commonName", "manager"),) not in (peer.getpeercert() or {}).get("subject", ()):
                raise ValueError("only the manager's certificate may install the bridge")
            _receive(stream, home, then)
            _say(stream, status="installed")
        except (ValueError, OSError, zipfile.BadZipFile, subprocess.SubprocessError) as error:
            _say(stream, status="refused", error=str(error))


def _receive(stream: Any, home: pathlib.Path, then: list[str]) -> None:
    offer = json.loads(stream.readline(1024))
    digest, size = offer["sha256"], offer["size"]
    if offer["version"] != 1 or not re.fullmatch("[0-9a-f]{64}", digest):
        raise ValueError("this installer speaks version 1 only")
    if not 0 < size <= MAX_BUNDLE_BYTES:
        raise ValueError(f"a bundle may have at most {MAX_BUNDLE_BYTES} bytes")
    home.mkdir(parents=True, exist_ok=True)
    with (home / "running").open("a+") as running:
        fcntl.flock(running, fcntl.LOCK_EX)
        running.seek(0)
        if running.read() == digest:
            return
        _say(stream, status="wanted")
        data = stream.read(size)
        if hashlib.sha256(data).hexdigest() != digest:
            raise ValueError("the bundle does not match its SHA-256")
        running.truncate(0)
        _switch(home, digest, data)
        subprocess.run(then, check=True, timeout=60, stdin=subprocess.DEVNULL)
        running.write(digest)
        for old in home.glob("?" * 64):
            if old.name != digest:
                shutil.rmtree(old)


def _switch(home: pathlib.Path, digest: str, data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        archive.extractall(home / digest)
    link = home / "next"
    link.unlink(missing_ok=True)
    link.symlink_to(digest)
    link.replace(home / "current")


def _say(stream: Any, **answer: str) -> None:
    stream.write(json.dumps(answer).encode() + b"\n")
    stream.flush()


if __name__ == "__main__":
    os.umask(0o022)
    _, tls_folder, bundles, *restart = sys.argv
    try:
        serve(socket.socket(fileno=0), pathlib.Path(tls_folder), pathlib.Path(bundles), restart)
    except OSError as failure:
        print(f"Dropped a connection: {failure}", file=sys.stderr)
