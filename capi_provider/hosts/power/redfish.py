"""Redfish: one document to read, and one action to post."""

import asyncio
import base64
import contextlib
import json
import re
import ssl
import urllib.parse
import uuid

import aiohttp

from capi_provider.hosts.power.drivers import Command, Endpoint, PowerError, Reading
from sluice.core.resources.kinds import Json
from sluice.core.resources.power import Trust

_SYSTEMS = "/redfish/v1/Systems"
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_MAX_BYTES = 1 << 20
# A link is followed only within the BMC, as the login goes with it.
_LINK = re.compile(r"/[!-~]{1,500}")
_MAX_REDIRECTS = 3
# In order of preference.
_RESET_TYPES = {
    Command.ON: ("On", "ForceOn"),
    Command.CUT: ("ForceOff",),
    Command.CYCLE: ("PowerCycle", "ForceRestart"),
}


class Redfish:
    def __init__(self, endpoint: Endpoint) -> None:
        url, login = endpoint.parse(), endpoint.require_login()
        if url.query:
            raise endpoint.invalid("Redfish takes nothing after a ?")
        self._endpoint = endpoint
        self._origin = f"{'http' if url.scheme.endswith('+http') else 'https'}://{url.netloc}"
        self._path = url.path.rstrip("/")
        token = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
        self._headers = {"Authorization": f"Basic {token}", "Accept": "application/json"}
        self._trust = _trust(endpoint.tls or Trust())

    async def read(self) -> Reading:
        system = await self._system()
        state = system.get("PowerState")
        if not isinstance(state, str):
            raise self._endpoint.invalid("what is there has no PowerState, so it is no system")
        # The states between, such as PoweringOff, still have power.
        return Reading(state != "Off", _spellings(system.get("UUID")))

    async def send(self, command: Command) -> None:
        system, wanted = await self._system(), _RESET_TYPES[command]
        try:
            action = system["Actions"]["#ComputerSystem.Reset"]
            allowed = action.get("ResetType@Redfish.AllowableValues", ())
            usual = "ForceRestart" if command is Command.CYCLE else wanted[0]
            choice, target = next((t for t in wanted if t in allowed), usual), action["target"]
        except (LookupError, TypeError, AttributeError):
            raise self._endpoint.failed("offers no reset action") from None
        await self._request(target, {"ResetType": choice})

    async def _system(self) -> Json:
        if self._path in ("", "/redfish/v1", _SYSTEMS):
            members = (await self._request(_SYSTEMS)).get("Members")
            if not isinstance(members, list) or len(members) != 1:
                raise self._endpoint.invalid(f"it has not just one system, so add {_SYSTEMS}/ID")
            self._path = str(members[0].get("@odata.id")) if isinstance(members[0], dict) else "?"
        return await self._request(self._path)

    async def _request(self, link: object, body: Json | None = None) -> Json:
        endpoint = self._endpoint
        for _ in range(1 + _MAX_REDIRECTS):
            if not isinstance(link, str) or not _LINK.fullmatch(link):
                raise endpoint.failed("gives a link that is no path")
            response, text = await self._exchange(link, body)
            # After the other codes, a reset may have been carried out, and must not be repeated.
            moved = (301, 307, 308) if body else (301, 302, 303, 307, 308)
            if response.status not in moved or "Location" not in response.headers:
                break
            link = self._follow(link, response.headers["Location"])
        if response.status in (401, 403):
            raise endpoint.refused_login()
        if response.status == 404:
            raise endpoint.invalid(f"there is nothing at {link}")
        if response.status >= 300:
            raise endpoint.failed(f"answers {link} with status {response.status}")
        return {} if body else self._document(text)

    def _follow(self, link: str, location: str) -> str:
        """HPE's iLO redirects each path to the one that ends in a slash."""
        with contextlib.suppress(ValueError):
            target = urllib.parse.urljoin(self._origin + link, location)
            if _origin_of(target) == _origin_of(self._origin):
                return urllib.parse.urlsplit(target).path
        raise self._endpoint.invalid("it redirects to another address, which gets no login")

    async def _exchange(
        self, link: str, body: Json | None
    ) -> tuple[aiohttp.ClientResponse, bytes | None]:
        endpoint = self._endpoint
        try:
            async with (
                aiohttp.ClientSession(headers=self._headers, timeout=_TIMEOUT) as session,
                session.request(
                    "POST" if body else "GET",
                    self._origin + link,
                    json=body,
                    ssl=self._trust,
                    allow_redirects=False,
                ) as response,
            ):
                return response, await _bounded(response.content)
        except (aiohttp.ClientConnectorCertificateError, aiohttp.ServerFingerprintMismatch):
            raise PowerError(
                "CertificateRefused",
                f"The certificate of {endpoint.address} is not trusted for that address. Set "
                "spec.power.tls.ca to its authority, or spec.power.tls.fingerprint to its SHA-256.",
            ) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # Not the error's own text, which may quote the request and change with each attempt.
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise endpoint.unreachable(cause) from None

    def _document(self, text: bytes | None) -> Json:
        try:
            if text and isinstance(found := json.loads(text), dict):
                return found
        except (ValueError, RecursionError):
            pass
        raise self._endpoint.failed("answers with no JSON object of at most 1 MiB")


def _origin_of(address: str) -> tuple[str, str | None, int]:
    url = urllib.parse.urlsplit(address)
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _spellings(shown: object) -> tuple[str, ...]:
    """Supermicro's BMCs turn the first three fields round."""
    try:
        known = uuid.UUID(str(shown).strip())
    except ValueError:
        return ()
    return str(known), str(uuid.UUID(bytes=known.bytes_le))


async def _bounded(stream: aiohttp.StreamReader) -> bytes | None:
    try:
        await stream.readexactly(_MAX_BYTES + 1)
    except asyncio.IncompleteReadError as whole:
        return whole.partial
    return None


def _trust(trust: Trust) -> ssl.SSLContext | aiohttp.Fingerprint | bool:
    if trust.fingerprint:
        return aiohttp.Fingerprint(bytes.fromhex(trust.fingerprint.replace(":", "")))
    if not trust.ca:
        return not trust.insecure_skip_verify
    try:
        return ssl.create_default_context(cadata=trust.ca.encode("ascii", "ignore").decode() or "?")
    except (ssl.SSLError, ValueError):
        message = "spec.power.tls.ca holds no certificate. Paste the authority's, as PEM."
        raise PowerError("CertificateRefused", message) from None
