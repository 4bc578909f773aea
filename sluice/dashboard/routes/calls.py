"""One request of a visitor who has been let in."""

import dataclasses
import re
from collections.abc import Mapping
from typing import TypeVar

import pydantic
from aiohttp import web

from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.resources import base
from sluice.core.resources.kinds import Key, checked_name
from sluice.dashboard.guards import Refusal
from sluice.dashboard.settings import Settings
from sluice.dashboard.sign_in import SignIn
from sluice.dashboard.simulating.workers import Workers
from sluice.dashboard.visitors import Visitor

M = TypeVar("M", bound=pydantic.BaseModel)

MAX_FORM_BYTES = 256 << 10


class Form(base.Model):
    model_config = pydantic.ConfigDict(extra="forbid", str_strip_whitespace=True)


@dataclasses.dataclass(frozen=True)
class Call:
    request: web.Request
    visitor: Visitor
    signing_in: SignIn
    settings: Settings
    workers: Workers

    @property
    def api(self) -> Client:
        return self.visitor.api

    @property
    def key(self) -> Key:
        """What the path names. That is in the pool's namespace, unless it gives another."""
        parts = self.request.match_info
        namespace = parts.get("namespace", self.settings.namespace)
        return Key(checked_name(namespace), checked_name(parts["name"]))

    async def form(self, model: type[M]) -> M:
        try:
            return parsed(model, await self.request.read())
        except web.HTTPRequestEntityTooLarge:
            raise Refusal(413, f"A form holds up to {MAX_FORM_BYTES >> 10} KiB.") from None


def parsed(model: type[M], given: bytes | str | Mapping[str, object]) -> M:
    try:
        if isinstance(given, Mapping):
            return model.model_validate(given)
        return model.model_validate_json(given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        field = (
            re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(first["loc"][0])) if first["loc"] else "form"
        )
        problem = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise SluiceError(f"Correct the {field.lower()[:60]}: {problem}.") from None
