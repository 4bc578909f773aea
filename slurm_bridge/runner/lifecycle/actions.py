"""What probes and hooks do over the network. Each raises OSError to say that it has failed."""

from __future__ import annotations

import contextlib
import http.client
import socket
import ssl
import struct
import time
import urllib.parse

from slurm_bridge.runner import shapes
from slurm_bridge.runner.network.handle import PodNetwork

_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_DATA, _HEADERS, _RESET, _SETTINGS, _GO_AWAY = 0, 1, 3, 4, 7
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_SERVING = b"\x08\x01"


def connect(action: shapes.Json, network: PodNetwork, timeout: float) -> None:
    network.connect(action.get("host") or network.address, action["port"], timeout).close()


def get(action: shapes.Json, network: PodNetwork, timeout: float, agent: str) -> int:
    """The status, after any redirects that stay on the host."""
    host = action.get("host") or network.address
    place = f"[{host}]" if ":" in host else host
    path = urllib.parse.quote(action.get("path", ""), safe="/?&=%:@!$'()*+,;#")
    url = f"{action.get('scheme', 'HTTP').lower()}://{place}:{action['port']}/{path.lstrip('/')}"
    given = [(item["name"], item["value"]) for item in action.get("httpHeaders", [])]
    names = {name.lower() for name, _ in given}
    usual = [("User-Agent", agent), ("Accept", "*/*"), ("Connection", "close")]
    headers = [*(pair for pair in usual if pair[0].lower() not in names), *given]
    deadline = time.monotonic() + timeout
    try:
        for _ in range(_MAX_REDIRECTS):
            left = max(deadline - time.monotonic(), 0.001)
            status, location = _request(url, headers, network, left)
            following = urllib.parse.urljoin(url, location)
            stays = location and urllib.parse.urlsplit(following).hostname == host
            if status not in _REDIRECTS or not stays:
                return status
            url = following
        raise OSError(f"stopped after {_MAX_REDIRECTS} redirects")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise OSError(f'Get "{url}": {getattr(error, "strerror", None) or error}') from None


def check_health(action: shapes.Json, network: PodNetwork, timeout: float) -> None:
    """gRPC's health check. Only a call that succeeds has a body, so no header need be decoded."""
    name = (action.get("service") or "").encode()
    message = b"\x0a" + _varint(len(name)) + name
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/grpc.health.v1.Health/Check",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = b"".join(
        b"\0%c%s%c%s" % (len(k), k.encode(), len(v), v.encode()) for k, v in fields.items()
    )
    request = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        _frame(_SETTINGS, 0, 0, b""),
        _frame(_HEADERS, _END_HEADERS, 1, block),
        _frame(_DATA, _END_STREAM, 1, struct.pack(">BI", 0, len(message)) + message),
    ]
    with network.connect(network.address, action["port"], timeout) as peer:
        peer.sendall(b"".join(request))
        if _answer(peer, time.monotonic() + timeout)[5:] != _SERVING:
            raise OSError("service unhealthy (it did not respond with SERVING)")


def _request(
    url: str, headers: list[tuple[str, str]], network: PodNetwork, timeout: float
) -> tuple[int, str]:
    parts = urllib.parse.urlsplit(url)
    host, secure = parts.hostname or "", parts.scheme == "https"
    connection = http.client.HTTPConnection(host, parts.port or (443 if secure else 80))
    with contextlib.closing(connection):
        connection.sock = network.connect(host, connection.port, timeout)
        if secure:
            # As on a kubelet: no certificate names the pod's address.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection.sock = context.wrap_socket(connection.sock, server_hostname=host)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        has_host = any(name.lower() == "host" for name, _ in headers)
        connection.putrequest("GET", target, skip_host=has_host, skip_accept_encoding=True)
        for name, value in headers:
            if value:
                connection.putheader(name, value.encode())
        connection.endheaders()
        with connection.getresponse() as response:
            response.read(10240)
            return response.status, response.getheader("Location", "")


def _answer(peer: socket.socket, deadline: float) -> bytes:
    body = b""
    with peer.makefile("rb") as stream:
        while len(header := stream.read(9)) == 9 and time.monotonic() < deadline:
            size, kind, flags = int.from_bytes(header[:3], "big"), header[3], header[4]
            if size > 16384 or kind in (_RESET, _GO_AWAY):
                break
            payload = stream.read(size)
            if kind == _SETTINGS and not flags & _ACK:
                peer.sendall(_frame(_SETTINGS, _ACK, 0, b""))
            body += payload if kind == _DATA else b""
            if kind in (_DATA, _HEADERS) and flags & _END_STREAM:
                return body
    raise OSError("health rpc probe failed: no gRPC answer")


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
