"""Asks one registry, or one of its mirrors, for manifests and blobs."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import http.client
import json
import re
import ssl
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import PullError, Unreachable
from slurm_bridge.runner.images import names

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_DIGEST = re.compile("sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_MAX_DOCUMENT_BYTES = 4 << 20
_CHUNK_BYTES = 256 << 10
_SILENCE_SECONDS = 30
_ATTEMPTS = 5
_BROKEN = (OSError, http.client.HTTPException)


def sources(
    name: names.Name, logins: list[shapes.Login], settings: shapes.ImageSettings
) -> list[Registry]:
    """In the order to try them. A login is for the registry alone, and never goes to a mirror."""
    opener = _opener(settings)
    own = "https://registry-1.docker.io" if name.host == names.HUB else f"https://{name.host}"
    mirrors = settings.get("mirrors", {}).get(name.host, [])
    found = [Registry(url, name, None, opener, mirror=True) for url in mirrors]
    with_logins = [Registry(own, name, login, opener) for login in logins]
    return found + (with_logins or [Registry(own, name, None, opener)])


def checked(digest: object) -> str:
    """It becomes part of a URL and of a file's name."""
    if not (isinstance(digest, str) and _DIGEST.fullmatch(digest)):
        raise PullError(f"{digest!r:.100} is not a digest")
    return digest


class Registry:
    def __init__(
        self,
        url: str,
        name: names.Name,
        login: shapes.Login | None,
        opener: urllib.request.OpenerDirector,
        *,
        mirror: bool = False,
    ) -> None:
        self.login, self._name, self._opener = login, name, opener
        parts = urllib.parse.urlsplit(url)
        # A mirror may keep each registry in a folder, or tell them apart by the query.
        folder = f"{parts.path.strip('/')}/{name.path}".lstrip("/")
        self._base = f"{parts.scheme}://{parts.netloc}/v2/{folder}"
        self._query = f"?ns={name.host}" if mirror else ""
        self._scope, self._host = f"repository:{folder}:pull", parts.netloc
        self._authorization = ""

    def manifest(self, version: str) -> tuple[shapes.Json, str]:
        """With its digest."""
        with self._get(f"manifests/{version}", {"Accept": ", ".join(_MANIFESTS)}) as answer:
            data = self._document(answer)
        kind = checked(version).partition(":")[0] if ":" in version else "sha256"
        digest = f"{kind}:{hashlib.new(kind, data).hexdigest()}"
        if ":" in version and digest != version:
            raise PullError(f"{self._host} has sent another manifest than {version}")
        return json.loads(data), digest

    def configuration(self, descriptor: shapes.Json) -> shapes.Json:
        if descriptor["size"] > _MAX_DOCUMENT_BYTES:
            raise PullError("its configuration exceeds 4 MiB")
        found: shapes.Json = json.loads(b"".join(self.blob(descriptor)))
        return found

    def blob(self, descriptor: shapes.Json) -> Iterator[bytes]:
        """It goes on from where a connection broke. Only its end shows that it is genuine."""
        digest, size = checked(descriptor["digest"]), descriptor["size"]
        hasher, done, failures = hashlib.new(digest.partition(":")[0]), 0, 0
        while done < size:
            before = done
            with self._get(f"blobs/{digest}", {"Range": f"bytes={done}-"} if done else {}) as body:
                # A registry may ignore the range.
                position = done if body.status == http.HTTPStatus.PARTIAL_CONTENT else 0
                while data := _read(body, min(_CHUNK_BYTES, size - position)):
                    position += len(data)
                    if position > done:
                        hasher.update(data := data[done - position :])
                        done = position
                        yield data
            failures = 0 if done - before > _CHUNK_BYTES else failures + 1
            if done < size and failures == _ATTEMPTS:
                raise PullError(f"{self._host} keeps breaking off {digest}")
        if hasher.hexdigest() != digest.partition(":")[2]:
            raise PullError(f"{self._host} has sent other bytes than {digest}")

    def _get(self, path: str, headers: dict[str, str]) -> http.client.HTTPResponse:
        url = f"{self._base}/{path}{self._query}"
        try:
            try:
                return self._open(url, headers, self._authorization)
            except urllib.error.HTTPError as error:
                # A challenge from where it has sent us must not get the login.
                if error.code != http.HTTPStatus.UNAUTHORIZED or error.url != url:
                    raise
                with error:
                    self._authorization = self._answer(error.headers.get("WWW-Authenticate", ""))
                return self._open(url, headers, self._authorization)
        except urllib.error.HTTPError as error:
            with error:
                raise PullError(self._explain(error)) from None

    def _answer(self, challenge: str) -> str:
        words = ":".join(self.login or ()).encode()
        basic = f"Basic {base64.b64encode(words).decode()}" if words else ""
        if not challenge.lower().startswith("bearer "):
            return basic
        pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]*))', challenge)
        fields = {key.lower(): quoted or plain for key, quoted, plain in pairs}
        realm = fields.get("realm", "")
        if not realm.startswith(("https://", self._base.partition("/")[0] + "//")):
            raise PullError(f"{self._host} wants a token from {realm!r:.100}, which has no TLS")
        wishes = {"service": fields.get("service", ""), "scope": fields.get("scope", self._scope)}
        url = realm + ("&" if "?" in realm else "?") + urllib.parse.urlencode(wishes)
        with self._open(url, {}, basic) as answer:
            found = json.loads(self._document(answer))
        return f"Bearer {found.get('token') or found['access_token']}"

    def _open(
        self, url: str, headers: dict[str, str], authorization: str
    ) -> http.client.HTTPResponse:
        request = urllib.request.Request(url, headers={"User-Agent": "sluice", **headers})
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        try:
            answer: http.client.HTTPResponse = self._opener.open(request, timeout=_SILENCE_SECONDS)
        except urllib.error.HTTPError:
            raise
        except _BROKEN as error:
            cause = getattr(error, "reason", error)
            raise Unreachable(f"{self._host} cannot be reached ({cause})") from None
        return answer

    def _document(self, answer: http.client.HTTPResponse) -> bytes:
        if len(data := _read(answer, _MAX_DOCUMENT_BYTES + 1)) > _MAX_DOCUMENT_BYTES:
            raise PullError(f"{self._host} has sent a document of over 4 MiB")
        return data

    def _explain(self, error: urllib.error.HTTPError) -> str:
        said = ""
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            said = f", {json.loads(error.read(4096))['errors'][0]['message']!s:.200}"
        advice = {
            401: "Check the name, and the pod's imagePullSecrets",
            403: "Check the name, and the pod's imagePullSecrets",
            404: "Check the name and the tag",
            429: "Log in with imagePullSecrets, or ask the admin for a mirror",
        }.get(error.code, "It is tried again")
        return f"{self._host} says {error.code} {error.reason:.60}{said}. {advice}"


def _read(body: http.client.HTTPResponse, size: int) -> bytes:
    with contextlib.suppress(*_BROKEN):
        return body.read(size)
    return b""


class _Proxies(urllib.request.ProxyHandler):
    def __init__(self, settings: shapes.ImageSettings) -> None:
        proxy = settings.get("proxy")
        super().__init__({"http": proxy, "https": proxy} if proxy else None)
        self._direct = [f".{host.lstrip('.')}".lower() for host in settings.get("noProxy", [])]

    def proxy_open(self, request: urllib.request.Request, proxy: str, kind: str) -> object:
        parts = urllib.parse.urlsplit(request.full_url)
        if any(f".{x}".endswith(tuple(self._direct)) for x in (parts.hostname, parts.netloc)):
            return None
        return super().proxy_open(request, proxy, kind)


def _opener(settings: shapes.ImageSettings) -> urllib.request.OpenerDirector:
    """For HTTP alone, wherever a registry sends us."""
    context, opener = ssl.create_default_context(), urllib.request.OpenerDirector()
    try:
        if authorities := settings.get("certificateAuthorities"):
            context.load_verify_locations(cadata=authorities)
    except (ssl.SSLError, TypeError) as error:
        raise PullError(f"spec.pods.images.certificateAuthorities is not PEM ({error})") from None
    for handler in (
        _Proxies(settings),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(context=context),
        urllib.request.UnknownHandler(),
        urllib.request.HTTPRedirectHandler(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
    ):
        opener.add_handler(handler)
    return opener
