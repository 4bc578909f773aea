"""The page's files, which are read once."""

import gzip
import hashlib
import pathlib

from aiohttp import web

_FOLDER = pathlib.Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def routes() -> list[web.RouteDef]:
    texts = {path.name: path.read_text() for path in _FOLDER.iterdir() if path.suffix in _TYPES}
    # Or the browser would learn of the modules one level of imports at a time.
    modules = (f'<link rel="modulepreload" href="{n}">' for n in sorted(texts) if n.endswith(".js"))
    page = texts.pop("index.html").replace("<!-- modules -->", "\n".join(modules))
    found = [_route(name, pathlib.Path(name).suffix, text) for name, text in texts.items()]
    return [_route("", ".html", page), *found]


def _route(name: str, suffix: str, text: str) -> web.RouteDef:
    plain, packed = text.encode(), gzip.compress(text.encode())
    headers = {
        "Content-Type": f"{_TYPES[suffix]}; charset=utf-8",
        "Cache-Control": "no-cache",
        "ETag": f'W/"{hashlib.sha256(plain).hexdigest()[:16]}"',
        "Vary": "Accept-Encoding",
    }

    async def serve(request: web.Request) -> web.Response:
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return web.Response(body=packed, headers=headers | {"Content-Encoding": "gzip"})
        return web.Response(body=plain, headers=headers)

    return web.get(f"/{name}", serve)
