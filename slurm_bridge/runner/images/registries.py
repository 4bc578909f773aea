"""Asks one registry, or one of its mirrors, for manifests and blobs."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import http.client
import json
import re
import ssl
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import PullError, Unreachable
from slurm_bridge.runner.images import names

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_ACCEPT = {"Accept": ", ".join(_MANIFESTS)}
_DIGEST = re.compile("sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_MAX_DOCUMENT_BYTES = 4 << 20
_CHUNK_BYTES = 256 << 10
_ATTEMPTS, _MAX_STEPS, _PAUSE_SECONDS = 5, 12, 1
_REDIRECTS, _PASSING = (301, 302, 303, 307, 308), (500, 502, 503, 504)
_BROKEN = (OSError, http.client.HTTPException)


class Refused(PullError):
    """The registry has answered with an error."""


def sources(name: names.Name, order: shapes.Pull, patience: float) -> list[Registry]:
    """In the order to try them. A login is for the registry's own host alone."""
    opener, found = _opener(order["settings"]), []
    own = "https://registry-1.docker.io" if name.host == names.HUB else f"https://{name.host}"
    for url in (*order["settings"].get("mirrors", {}).get(name.host, []), own):
        mirror = urllib.parse.urlsplit(url).netloc != own.removeprefix("https://")
        logins: Sequence[shapes.Login | None] = [] if mirror else order["logins"]
        found += [Registry(url, name, x, opener, patience, mirror=mirror) for x in logins or [None]]
    return found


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
        patience: float,
        *,
        mirror: bool,
    ) -> None:
        self.login, self._opener, self._patience = login, opener, patience
        parts = urllib.parse.urlsplit(url)
        # A mirror may keep each registry in a folder, or tell them apart by the query.
        folder = f"{parts.path.strip('/')}/{name.path}".lstrip("/")
        self._origin, self._host = _origin_of(url), parts.netloc
        self._base, self._query = f"{self._origin}/v2/{folder}", f"?ns={name.host}" * mirror
        self._scope = f"repository:{folder}:pull"
        # By origin, so that none follows a redirect to another.
        self._authorizations: dict[str, str] = {}

    def digest_of(self, version: str) -> str:
        """Empty if it does not tell. Unlike a manifest, this counts towards no rate limit."""
        with contextlib.suppress(Refused), self._get(f"manifests/{version}", _ACCEPT, "HEAD") as x:
            return x.headers.get("Docker-Content-Digest", "")
        return ""

    def manifest(self, version: str) -> tuple[shapes.Json, str]:
        """With its digest."""
        with self._get(f"manifests/{version}", _ACCEPT) as answer:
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
            wish = {"Range": f"bytes={done}-"} if done else {}
            with (
                contextlib.suppress(*[Unreachable] * bool(done)),
                self._get(f"blobs/{digest}", wish) as body,
            ):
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
            time.sleep(_PAUSE_SECONDS * failures * (done < size))
        if hasher.hexdigest() != digest.partition(":")[2]:
            raise PullError(f"{self._host} has sent other bytes than {digest}")

    def _get(
        self, path: str, headers: dict[str, str], method: str = "GET"
    ) -> http.client.HTTPResponse:
        url = f"{self._base}/{path}{self._query}"
        return self._follow(url, headers, method, self._authorizations)

    def _follow(
        self, url: str, headers: dict[str, str], method: str, authorizations: dict[str, str]
    ) -> http.client.HTTPResponse:
        """Through redirects, challenges and passing failures."""
        challenged, failures = set(), 0
        for _ in range(_MAX_STEPS):
            origin = _origin_of(url)
            given = {"Authorization": authorizations[origin]} if authorizations.get(origin) else {}
            if (answer := self._open(url, headers | given, method)).status < 300:
                return answer
            with answer:
                new = answer.status == 401 and origin not in challenged
                if answer.status in _REDIRECTS:
                    url = urllib.parse.urljoin(url, answer.headers["Location"])
                elif new and authorizations is self._authorizations:
                    challenged.add(origin)
                    challenge = answer.headers.get("WWW-Authenticate", "")
                    authorizations[origin] = self._answer(challenge, origin)
                elif answer.status in _PASSING and (failures := failures + 1) < _ATTEMPTS:
                    time.sleep(_PAUSE_SECONDS * failures)
                else:
                    raise Refused(self._explain(answer))
        raise PullError(f"{self._host} keeps redirecting")

    def _answer(self, challenge: str, origin: str) -> str:
        words = ":".join(self.login or ()).encode() if origin == self._origin else b""
        basic = f"Basic {base64.b64encode(words).decode()}" if words else ""
        if not challenge.lower().startswith("bearer "):
            return basic
        pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]*))', challenge)
        fields = {key.lower(): quoted or plain for key, quoted, plain in pairs}
        realm = fields.get("realm", "")
        if not realm.startswith(("https://", origin.partition("/")[0] + "//")):
            raise PullError(f"{self._host} wants a token from {realm!r:.100}, which has no TLS")
        wishes = {"service": fields.get("service", ""), "scope": fields.get("scope", self._scope)}
        url = realm + ("&" if "?" in realm else "?") + urllib.parse.urlencode(wishes)
        with self._follow(url, {}, "GET", {_origin_of(url): basic}) as answer:
            found = json.loads(self._document(answer))
        return f"Bearer {found.get('token') or found['access_token']}"

    def _open(self, url: str, headers: dict[str, str], method: str) -> http.client.HTTPResponse:
        if not url.startswith(("https://", "http://")):
            raise PullError(f"{self._host} redirects to {url!r:.100}, which is not HTTP")
        request = urllib.request.Request(
            url, None, {"User-Agent": "sluice", **headers}, method=method
        )
        try:
            answer: http.client.HTTPResponse = self._opener.open(request, timeout=self._patience)
        except (ValueError, http.client.InvalidURL):
            # Its text may have the password of a proxy.
            raise PullError(f"the address of {self._host}, or of the proxy, is malformed") from None
        except _BROKEN as error:
            cause = getattr(error, "reason", error)
            raise Unreachable(f"{request.host} cannot be reached ({cause})") from None
        return answer

    def _document(self, answer: http.client.HTTPResponse) -> bytes:
        if len(data := _read(answer, _MAX_DOCUMENT_BYTES + 1)) > _MAX_DOCUMENT_BYTES:
            raise PullError(f"{self._host} has sent a document of over 4 MiB")
        return data

    def _explain(self, answer: http.client.HTTPResponse) -> str:
        said = ""
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            said = f", {json.loads(_read(answer, 4096))['errors'][0]['message']!s:.200}"
        advice = {
            401: "Check the name, and the pod's imagePullSecrets",
            403: "Check the name, and the pod's imagePullSecrets",
            404: "Check the name and the tag",
            429: "Log in with imagePullSecrets, or ask the admin for a mirror",
        }.get(answer.status, "It is tried again")
        return f"{self._host} says {answer.status} {answer.reason:.60}{said}. {advice}"


def _origin_of(url: str) -> str:
    return "://".join(urllib.parse.urlsplit(url)[:2])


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
    """It follows no redirect, and takes no status for an error."""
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
    ):
        opener.add_handler(handler)
    return opener
