"""EC2's query API: signed requests, pages, and what its error codes mean."""

import re
import types
import urllib.parse
from collections.abc import Collection, Iterator, Mapping
from xml.etree import ElementTree

from libcloud.common import aws

from sluice.core.resources.clouds import Ec2
from sluice.sites.drivers import interface
from sluice.sites.drivers.clouds import parts, transport
from sluice.sites.drivers.interface import DriverError

NAME = "EC2"
PAGE_SIZE = 500

_VERSION = "2016-11-15"
_FORM = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_BAD_LOGIN = re.compile(
    "AuthFailure|InvalidClientTokenId|SignatureDoesNotMatch|RequestExpired|ExpiredToken.*"
    "|IncompleteSignature|MissingAuthenticationToken"
)
_NOT_ALLOWED = re.compile(
    "UnauthorizedOperation|AccessDenied.*|OptInRequired|PendingVerification|Blocked"
)
_FULL = re.compile(".*LimitExceeded|Insufficient.*|MaxSpotInstanceCountExceeded")
_BUSY = re.compile(r"Incorrect(Instance)?State|InvalidInstanceID\.NotFound")


class _Connection(aws.SignedAWSConnection):  # type: ignore[misc]
    service_name = "ec2"

    def pre_connect_hook(self, params: object, headers: dict[str, str]) -> object:
        """AWS's own clients leave the User-Agent unsigned, as a proxy may change it."""
        agent = headers.pop("User-Agent")
        params, headers = super().pre_connect_hook(params, headers)
        return params, headers | {"User-Agent": agent}


class Api:
    def __init__(self, settings: Ec2, credentials: Mapping[str, bytes]) -> None:
        key, secret, token = (parts.entry(credentials, name).strip() for name in _KEYS)
        if not key or not secret or not re.fullmatch("[!-~]+", key + secret + token):
            message = f"The Site's credentials Secret needs {_KEYS[0]} and {_KEYS[1]}"
            raise DriverError(interface.LOGIN_REFUSED, f"{message}, each one word of ASCII.")
        domain = "amazonaws.com.cn" if settings.region.startswith("cn-") else "amazonaws.com"
        url = settings.endpoint or f"https://ec2.{settings.region}.{domain}"
        signed = _Connection(key, secret, url=url, token=token, signature_version="4")
        # All that the signer asks of a driver. Libcloud's own refuses regions newer than itself.
        signed.driver = types.SimpleNamespace(name=NAME, region_name=settings.region)
        self._connection = transport.Transport(settings.certificate_authority).adopt(signed)

    def call(
        self, action: str, arguments: Mapping[str, object], harmless: Collection[str] = ()
    ) -> ElementTree.Element:
        """After an error whose code is `harmless`, the answer is an empty element of that name."""
        form = dict(_flatten("", {"Action": action, "Version": _VERSION, **arguments}))
        body = urllib.parse.urlencode(form)
        try:
            answer = self._connection.request("/", data=body, headers=_FORM, method="POST")
        except transport.Refused as refusal:
            found = re.search(r"<Code>(?:Client\.|Server\.)?([A-Za-z0-9.]{1,80})<", refusal.text)
            if found and found[1] in harmless:
                return ElementTree.Element(found[1])
            raise _explain(action, refusal.status, found[1] if found else "") from None
        root = ElementTree.fromstring(answer.body)
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        # A proxy's page must not pass for an empty list.
        if root.tag != f"{action}Response":
            raise transport.failure(transport.UNREADABLE, NAME)
        return root

    def items(
        self, action: str, path: str, arguments: Mapping[str, object]
    ) -> list[ElementTree.Element]:
        found: list[ElementTree.Element] = []
        token = None
        for _ in range(transport.MAX_PAGES):
            page = self.call(action, {**arguments, "MaxResults": PAGE_SIZE, "NextToken": token})
            found += page.findall(path)
            if not (token := page.findtext("nextToken")):
                return found
        raise transport.endless(NAME)


def _flatten(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten(f"{name}.{key}" if name else key, item)
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _flatten(f"{name}.{number}", item)
    elif value is not None:
        yield name, str(value).lower() if isinstance(value, bool) else str(value)


def _explain(action: str, status: int, code: str) -> DriverError:
    if code in ("RequestLimitExceeded", "Throttling") or status == 429:
        return transport.failure(transport.THROTTLED, NAME)
    if _FULL.fullmatch(code):
        message = f"EC2 has no room ({code}). Raise the account's quota, or use another size."
        return DriverError(interface.NO_CAPACITY, message)
    if _BAD_LOGIN.fullmatch(code) or status == 401:
        message = "EC2 refuses the key. Check the Site's credentials Secret, region and the clock."
        return DriverError(interface.LOGIN_REFUSED, message)
    if _NOT_ALLOWED.fullmatch(code) or status == 403:
        message = f"The key may not call ec2:{action}. Check its policy and the account's standing."
        return DriverError(interface.LOGIN_REFUSED, message)
    if _BUSY.fullmatch(code):
        return transport.failure(transport.BUSY, NAME)
    if status >= 500:
        return transport.failure(transport.BROKEN, NAME)
    if not code:
        return transport.failure(transport.UNREADABLE, NAME)
    remedy = "Check the Site's image, sizes, subnet and security groups, and CloudTrail."
    return DriverError(interface.INVALID, f"EC2 rejects {action} ({code}). {remedy}")
