"""A registry on loopback, with TLS, that can be made to behave as the awkward ones do."""

import base64
import collections
import http.server
import json
import socket
import ssl
import threading
import urllib.parse

from sluice.core import pki
from tests import layering


class FakeRegistry:
    def __init__(self, folder, authority):
        self.manifests, self.blobs, self.requests = {}, {}, []
        # With a login, it wants a token. `cut` breaks so many answers off. `store` has the blobs.
        self.login, self.cut, self.ranges, self.store = None, 0, True, None
        self.failures, self.moved_to = [], ""
        self._server = _serve(self._answer)
        pair = pki.issue(authority, "registry", serves=["127.0.0.1"], lifetime=pki.YEAR)
        (pem := folder / f"{id(self)}.pem").write_text(pair.certificate + pair.key)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        self.host = f"127.0.0.1:{self._server.server_port}"

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, tag, blobs, **settings):
        descriptors = [layering.describe(blob, "layer.v1.tar+gzip") for blob in blobs]
        config, manifest = layering.documents(descriptors, [], **settings)
        self.blobs |= {layering.digest_of(blob): blob for blob in (config, *blobs)}
        return self.add_manifest(tag, manifest)

    def add_manifest(self, tag, manifest):
        self.manifests[tag] = self.manifests[layering.digest_of(manifest)] = manifest
        return f"{self.host}/team/app:{tag}"

    def fetched(self):
        return collections.Counter(path.rpartition("/")[2] for path, _ in self.requests)

    def _answer(self, request):
        path, given = urllib.parse.urlsplit(request.path).path, request.headers["Authorization"]
        self.requests.append((path, given) if request.command == "GET" else ("HEAD", given))
        if self.failures:
            return _reply(request, self.failures.pop(), b"")
        if self.moved_to and not path.startswith("/moved"):
            return _reply(request, 308, b"", {"Location": f"{self.moved_to}/moved{path}"})
        if path.endswith("/token"):
            words = base64.b64encode(":".join(self.login).encode()).decode()
            right = given == (f"Basic {words}" if any(self.login) else None)
            return _reply(request, 200 if right else 401, b'{"access_token": "secret"}')
        if self.login and given != "Bearer secret":
            challenge = f'Bearer realm="https://{self.host}/token",service=fake'
            return _reply(request, 401, b"", {"WWW-Authenticate": challenge})
        kind, name = path.split("/")[-2:]
        data = (self.blobs if kind == "blobs" else self.manifests).get(name)
        if data is None:
            return _reply(request, 404, json.dumps({"errors": [{"message": "unknown"}]}).encode())
        if kind == "blobs" and self.store:
            return _reply(request, 307, b"", {"Location": f"{self.store}/blobs/{name}"})
        start = int((request.headers["Range"] or "0").strip("bytes=-")) * self.ranges
        sent = len(data) // 3 if self.cut and len(data) > 10_000 else None
        digest = {"Docker-Content-Digest": layering.digest_of(data)}
        self.cut -= sent is not None
        return _reply(request, 206 if start else 200, data[start:], digest, sent)


class FakeProxy:
    def __init__(self):
        self.targets, self._server = [], _serve(self._connect)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _connect(self, request):
        def carry(source, sink):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

        self.targets.append(request.path)
        with socket.create_connection(("127.0.0.1", int(request.path.split(":")[1]))) as far:
            request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            threading.Thread(target=_quietly, args=[carry, request.connection, far]).start()
            _quietly(carry, far, request.connection)


def _quietly(work, *arguments):
    try:
        work(*arguments)
    except OSError:
        return


def _serve(answer):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            _quietly(answer, self)

        do_CONNECT = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    return http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def _reply(request, status, data, headers=(), sent=None):
    request.send_response(status)
    for name, value in {"Content-Length": len(data), **dict(headers)}.items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(b"" if request.command == "HEAD" else data[:sent])
