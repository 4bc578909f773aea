"""What every request passes through: checks of where it comes from, and the wording of errors."""

import logging
import re
from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError

API = "/api/v1"
# Trusted Types with no policy make the browser refuse any text as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Server": "sluice",
}
log = logging.getLogger(__name__)


class Refusal(SluiceError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def guard(names: Collection[str]) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _check_source(request, names)
            return await handler(request)
        except SluiceError as error:
            return _error(_status_of(error), str(error))
        except web.HTTPError as error:
            return _error(error.status, f"{error.reason}.")
        except ConnectionResetError:
            return web.Response()  # Nobody is left to read it.
        except Exception:
            log.exception("%s %s has failed", request.method, request.rel_url.raw_path)
            return _error(500, "The dashboard has failed at this. Its log has the cause.")

    return guarded


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def _check_source(request: web.Request, names: Collection[str]) -> None:
    host = request.headers.get("Host", "").lower()
    parts = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::\d+)?", host)
    # A site that points its own name at this address still sends that name.
    if not parts or (parts[1] or parts[2]) not in names:
        raise Refusal(421, "The dashboard does not go by that name. Start it with --name NAME.")
    if not request.path.startswith(API):
        return
    # Not the scheme, as a proxy may end TLS.
    origin = request.headers.get("Origin", f"://{host}").lower().partition("://")[2]
    if origin != host or request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise Refusal(403, "Requests from other sites are refused. Use the dashboard's own page.")


def _status_of(error: SluiceError) -> int:
    if isinstance(error, Refusal):
        return error.status
    if isinstance(error, ApiError):
        # To the page, 401 means that the visitor must sign in, which only the door can tell.
        return error.status if 400 <= error.status < 500 and error.status != 401 else 502
    return 400


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)
