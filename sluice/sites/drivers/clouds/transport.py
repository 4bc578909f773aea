"""Sets up Libcloud's connections, and words the failures that any cloud can have."""

import contextlib
import os
import ssl
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar

import requests
from libcloud import http
from libcloud.common import base, types

from sluice.sites.drivers import interface
from sluice.sites.drivers.interface import DriverError

TIMEOUT_SECONDS = 30.0
MAX_PAGES = 200
# Each takes the cloud's name.
UNREADABLE = "{} gave an answer that Sluice cannot read. Check the driver's URL."
BROKEN = "{} failed on its own side. If that lasts, ask the provider."
THROTTLED = "{} gets too many requests from this account. Wait, or ask for a higher limit."
BUSY = "{} is still busy with this machine or image. That should pass by itself."

C = TypeVar("C", bound=base.Connection)


class Refused(Exception):
    """An answer other than success. Its text may quote the request, so it is never shown."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(status)
        self.status = status
        self.text = text


class _Answer(base.Response):  # type: ignore[misc]
    def success(self) -> bool:
        return bool(200 <= self.status < 300)

    def parse_error(self) -> NoReturn:
        raise Refused(self.status, self.body)


class Transport:
    """Libcloud's own setting for authorities is global, and each Site has its own."""

    def __init__(self, authorities: str | None) -> None:
        self._authorities = None
        if authorities:
            pem = authorities.encode("ascii", "ignore")
            try:
                ssl.create_default_context(cadata=pem.decode())
            except ssl.SSLError:
                message = "The driver's certificateAuthority cannot be read. Give it as PEM."
                raise DriverError(interface.INVALID, message) from None
            # requests wants a path, and a file without a name is never left behind.
            with tempfile.TemporaryFile() as file:
                file.write(pem)
                descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, descriptor)
            self._authorities = f"/proc/self/fd/{descriptor}"

    def adopt(self, connection: C) -> C:
        connection.conn_class, connection.responseCls = self._open, _Answer
        connection.timeout = TIMEOUT_SECONDS
        return connection

    def _open(self, **settings: Any) -> Any:
        opened = http.LibcloudConnection(**settings)
        opened.ca_cert = self._authorities or opened.ca_cert
        # A redirect would take the token along to wherever it points.
        opened.session.max_redirects = 0
        return opened


def failure(wording: str, cloud: str) -> DriverError:
    return DriverError(interface.FAILED, wording.format(cloud))


def endless(cloud: str) -> DriverError:
    message = f"A list from {cloud} has over {MAX_PAGES} pages. Give the Site an emptier account."
    return DriverError(interface.FAILED, message)


@contextlib.contextmanager
def explained(cloud: str) -> Iterator[None]:
    """No cause is chained: the libraries' texts hold headers, and differ each time."""
    try:
        yield
    except requests.exceptions.SSLError:
        message = f"There is no trusted TLS connection to {cloud}."
        remedy = "Check the driver's URL and certificateAuthority."
        raise DriverError(interface.UNREACHABLE, f"{message} {remedy}") from None
    except requests.TooManyRedirects:
        message = f"{cloud} redirects, which Sluice does not follow. Give the driver the final URL."
        raise DriverError(interface.FAILED, message) from None
    except OSError:
        message = f"{cloud} does not answer. Check the driver's settings and the manager's network."
        raise DriverError(interface.UNREACHABLE, message) from None
    except (types.LibcloudError, SyntaxError, ValueError, LookupError, TypeError, AttributeError):
        raise failure(UNREADABLE, cloud) from None
