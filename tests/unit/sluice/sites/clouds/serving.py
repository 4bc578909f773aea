"""Serves a WSGI application on loopback, behind a proxy that fails on demand."""

import contextlib
import io
import logging
import socket
import threading

from werkzeug import serving
from werkzeug.test import run_wsgi_app
from werkzeug.wrappers import Request, Response

from sluice.core.resources.sites import Flavor
from sluice.sites.drivers.interface import Order

OWNER = "0123abcd"
BOOT_DATA = "#cloud-config\nssh_keys: {ed25519_private: s3cret-host-key}\n"


def order(identifier, image, user_data=BOOT_DATA, **flavor):
    flavor = Flavor(name="small", cpus=2, memory_mib=2048, **flavor)
    return Order(identifier, f"far-{identifier}", flavor, image, user_data)


class FaultyProxy:
    """A request is called by its EC2 action, or else as `POST /compute/servers`."""

    def __init__(self, application):
        self.application = application
        self.reset()

    def reset(self):
        self.seen = []
        # By a request's name: the answer that it gets, without reaching the application.
        self.answers = {}
        # Those that take effect, and whose connection is then cut.
        self.lost = set()

    def sent(self, name):
        return [request for called, request in self.seen if called == name]

    def __call__(self, environ, start_response):
        request = Request(environ)
        body = request.get_data()
        name = request.form.get("Action") or f"{request.method} {request.path}"
        self.seen.append((name, request))
        if answer := self.answers.get(name):
            return answer(environ, start_response)
        fresh = environ | {"wsgi.input": io.BytesIO(body)}
        answer = Response(*run_wsgi_app(self.application, fresh, buffered=True))
        if name in self.lost:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return answer(environ, start_response)


@contextlib.contextmanager
def served(application, tls=None):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = serving.make_server("127.0.0.1", 0, application, threaded=True, ssl_context=tls)
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
    thread.start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        thread.join()
