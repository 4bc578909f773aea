"""OpenStack's services: the login, the catalog, pages, and what their errors mean."""

import json
import re
import urllib.parse
from collections.abc import Collection, Mapping
from typing import Any

from libcloud.common import base, openstack_identity

from sluice.core.resources import clouds
from sluice.core.resources.kinds import Json
from sluice.sites.drivers import interface
from sluice.sites.drivers.clouds import parts, transport
from sluice.sites.drivers.interface import DriverError

NAME = "OpenStack"
NOVA, GLANCE, CINDER = "Nova", "Glance", "Cinder"

_TYPES = {NOVA: ("compute",), GLANCE: ("image",), CINDER: ("block-storage", "volumev3")}
# From this version on, the servers of a cell that is down are listed instead of left out.
_NOVA_VERSION = "2.69"
_FULL = re.compile("quota|limit ?exceeded|no more ip|no valid host", re.IGNORECASE)
_SUBJECTS = ("security group", "availability zone", "network", "flavor", "image", "volume")


class Api:
    def __init__(self, settings: clouds.OpenStack, credentials: Mapping[str, bytes]) -> None:
        self._settings = settings
        self._transport = transport.Transport(settings.certificate_authority)
        self._keystone = self._transport.adopt(_identity(settings, credentials))
        self._connections: dict[str, Any] = {}

    def call(
        self,
        service: str,
        method: str,
        path: str,
        body: Json | None = None,
        harmless: Collection[int] = (),
    ) -> Json | None:
        """None after an error whose status is `harmless`."""
        try:
            try:
                return self._send(service, method, path, body)
            except transport.Refused as refusal:
                if refusal.status != 401:
                    raise
            # A token can be revoked early, and the request then had no effect.
            self._keystone.auth_token = None
            return self._send(service, method, path, body)
        except transport.Refused as refusal:
            if refusal.status in harmless:
                return None
            raise _explain(service, refusal) from None

    def items(self, service: str, path: str, key: str, query: Json | None = None) -> list[Json]:
        found: list[Json] = []
        query = query or {}
        for _ in range(transport.MAX_PAGES):
            address = f"{path}?{urllib.parse.urlencode(query)}".rstrip("?")
            page = self.call(service, "GET", address) or {}
            found += page[key]
            links = [link["href"] for link in page.get(f"{key}_links", []) if link["rel"] == "next"]
            if not (following := next(iter(links), page.get("next"))):
                return found
            # Only the marker: behind a proxy, the link's host is often wrong.
            marker = urllib.parse.parse_qs(urllib.parse.urlsplit(following).query)["marker"][0]
            query = query | {"marker": marker}
        raise transport.endless(NAME)

    def _send(self, service: str, method: str, path: str, body: Json | None) -> Json:
        self._log_in()
        if service not in self._connections:
            self._connections[service] = self._transport.adopt(
                base.Connection(url=self._endpoint(service))
            )
        headers = {"X-Auth-Token": self._keystone.auth_token, "Accept": "application/json"}
        if service == NOVA:
            headers["OpenStack-API-Version"] = f"compute {_NOVA_VERSION}"
        if body:
            headers["Content-Type"] = "application/json"
        data = json.dumps(body) if body else None
        answer = self._connections[service].request(path, data=data, headers=headers, method=method)
        return dict(json.loads(answer.body)) if method == "GET" else {}

    def _log_in(self) -> None:
        if self._keystone.is_token_valid():
            return
        self._connections.clear()
        try:
            self._keystone.authenticate()
        except transport.Refused as refusal:
            raise _explain("Keystone", refusal) from None

    def _endpoint(self, service: str) -> str:
        region, side = self._settings.region, self._settings.interface.lower()
        urls = set()
        for entry in self._keystone.urls or []:
            for endpoint in entry["endpoints"] if entry["type"] in _TYPES[service] else []:
                if endpoint["interface"] == side and region in (None, endpoint.get("region")):
                    urls.add((_TYPES[service].index(entry["type"]), endpoint["url"].rstrip("/")))
        best = [url for rank, url in urls if rank == min(urls)[0]]
        if len(best) != 1:
            message = f"The catalog has {len(best)} {side} endpoints of {service}, and not one."
            raise DriverError(interface.INVALID, f"{message} Set the driver's region or interface.")
        if not re.fullmatch(clouds.URL_PATTERN, best[0]):
            message = (
                f"The catalog's {side} endpoint of {service} is no https URL with a host name."
            )
            raise DriverError(interface.INVALID, f"{message} Try the driver's other interface.")
        return str(best[0].removesuffix("/v2") if service == GLANCE else best[0])


def _identity(settings: clouds.OpenStack, credentials: Mapping[str, bytes]) -> Any:
    url = settings.auth_url.rstrip("/").removesuffix("/v3")
    keys = ("OS_APPLICATION_CREDENTIAL_ID", "OS_APPLICATION_CREDENTIAL_SECRET")
    if all(application := [parts.entry(credentials, key).strip() for key in keys]):
        return openstack_identity.OpenStackIdentity_3_0_Connection_AppCred(url, *application)
    user, password = (parts.entry(credentials, key) for key in ("OS_USERNAME", "OS_PASSWORD"))
    if not user or not password:
        message = f"The Site's credentials Secret needs {keys[0]} and {keys[1]}"
        raise DriverError(interface.LOGIN_REFUSED, f"{message}, or OS_USERNAME and OS_PASSWORD.")
    if not settings.project:
        message = "A password needs a project. Set spec.driver.openstack.project."
        raise DriverError(interface.LOGIN_REFUSED, message)
    return openstack_identity.OpenStackIdentity_3_0_Connection(
        url,
        user,
        password,
        tenant_name=settings.project,
        domain_name=settings.user_domain,
        tenant_domain_id=settings.project_domain_id,
    )


def _explain(service: str, refusal: transport.Refused) -> DriverError:
    status, text = refusal.status, refusal.text.lower().replace("_", " ")
    if status == 429:
        return transport.failure(transport.THROTTLED, NAME)
    if status >= 500:
        return transport.failure(transport.BROKEN, f"{NAME}'s {service}")
    if status == 401:
        message = f"{service} refuses the login. Check the Site's credentials Secret and project."
        return DriverError(interface.LOGIN_REFUSED, message)
    if status == 413 or _FULL.search(text):
        message = f"{service} has no room. Raise the project's quota, or lower the Site's to it."
        return DriverError(interface.NO_CAPACITY, message)
    if status == 403:
        message = f"{service} does not allow this login to do that. Give it the role `member`."
        return DriverError(interface.LOGIN_REFUSED, message)
    if status == 406:
        message = f"Nova lacks API version {_NOVA_VERSION}. Sluice needs OpenStack Stein or later."
        return DriverError(interface.INVALID, message)
    subject = next((word for word in _SUBJECTS if word in text), None)
    if status == 409 and subject not in ("network", "security group"):
        return transport.failure(transport.BUSY, NAME)
    remedy = f"Check the Site's {subject or 'driver settings'}."
    return DriverError(interface.INVALID, f"{service} rejects the request ({status}). {remedy}")
