"""A line is a TCP connection that begins with a ticket and its answer, and then carries anything.

The directory signs a ticket with the key of whoever is to accept it. The signature is a secret of
the two ends, and each proves that it has it. So a stranger who has taken a port gets no data.
"""

from __future__ import annotations

import hmac
import json
import math
import os
import socket
import struct
import time
from typing import Any

Json = dict[str, Any]
Address = tuple[str, int]

GATEWAY_PORT, DIRECTORY_PORT = 6853, 6854
HANDSHAKE_SECONDS = 10
MAX_MESSAGE = 1 << 17
# The directory's first words on a line that it has opened for a pod's own use.
OFFER = {"type": "offer"}
LENGTH = struct.Struct(">I")


class BadLine(ConnectionError):
    """The other end is not whom it should be, or has gone."""


def sign(key: str, text: str) -> str:
    return hmac.digest(key.encode(), text.encode(errors="replace"), "sha256").hex()


def encode(message: Json) -> bytes:
    data = json.dumps(message).encode()
    return LENGTH.pack(len(data)) + data


def size_of(header: bytes) -> int:
    if len(header) < LENGTH.size or (size := LENGTH.unpack(header)[0]) > MAX_MESSAGE:
        raise BadLine("the line has ended, or carries something else")
    return int(size)


def decode(data: bytes | str) -> Json:
    try:
        message = json.loads(data)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise BadLine("the line carries something other than messages")
    return message


def receive(line: socket.socket) -> Json:
    """It reads no further, as what follows may be for a pod. The timeout is for all of it."""
    deadline = time.monotonic() + (line.gettimeout() or math.inf)
    return decode(_read(line, size_of(_read(line, LENGTH.size, deadline)), deadline))


def call(line: socket.socket, ticket: str, secret: str) -> int:
    """Return the errno with which the other end has failed to reach its pod, or zero."""
    nonce = os.urandom(12).hex()
    line.settimeout(HANDSHAKE_SECONDS)
    line.sendall(encode({"ticket": ticket, "nonce": nonce, "proof": sign(secret, f"call {nonce}")}))
    answer = receive(line)
    _require_proof(answer, sign(secret, f"answer {nonce} {answer.get('errno')}"))
    line.settimeout(None)
    return int(answer["errno"])


def meet_challenge(line: socket.socket, secret: str) -> None:
    """A session's ticket never expires, so whoever has seen one call must not get in with that."""
    line.settimeout(HANDSHAKE_SECONDS)
    line.sendall(encode({"proof": sign(secret, f"session {receive(line).get('challenge')}")}))


class Call:
    """As its receiver sees it. The ticket is only a claim until `verify` has returned."""

    def __init__(self, message: Json) -> None:
        self._message, self._secret = message, ""
        self._text, self._nonce = (str(message.get(name)) for name in ("ticket", "nonce"))
        self.ticket = decode(self._text)

    def verify(self, key: str) -> None:
        self._secret = sign(key, self._text)
        _require_proof(self._message, sign(self._secret, f"call {self._nonce}"))

    def verify_response(self, challenge: str, response: Json) -> None:
        _require_proof(response, sign(self._secret, f"session {challenge}"))

    def answer(self, errno: int = 0) -> bytes:
        proof = sign(self._secret, f"answer {self._nonce} {errno}")
        return encode({"errno": errno, "proof": proof})


def _require_proof(message: Json, expected: str) -> None:
    if not hmac.compare_digest(ascii(message.get("proof")), ascii(expected)):
        raise BadLine("the other end does not have the ticket's secret")


def _read(line: socket.socket, size: int, deadline: float) -> bytes:
    data = b""
    while len(data) < size and (more := line.recv(size - len(data))):
        data += more
        if len(data) < size and time.monotonic() > deadline:
            raise BadLine("the message is too slow in coming")
    return data
