"""The controllers' view of a cache, in which each object is whole."""

from collections.abc import Iterable
from typing import TypeVar

import pydantic
import pydantic_core

from sluice.core.kube.caching import Cache
from sluice.core.resources.kinds import Json, Key

M = TypeVar("M", bound=pydantic.BaseModel)


class Store(Cache[Json]):
    def __init__(self) -> None:
        super().__init__(_compact)
        self._models: dict[Key, pydantic.BaseModel] = {}
        self.subscribe(self._drop_model)

    def get(self, key: Key) -> Json | None:
        return self.items.get(key)

    def parse(self, model: type[M], key: Key) -> M | None:
        body = self.items.get(key)
        return model.model_validate(body) if body else None

    def keys_beside(self, other: Json) -> Iterable[Key]:
        return map(Key.of, self.all(Key.of(other).namespace))

    def all(self, namespace: str | None = None) -> list[Json]:
        return [body for key, body in self.items.items() if namespace in (None, key.namespace)]

    def models(self, model: type[M], namespace: str) -> list[M]:
        """Each state of an object is parsed once. All callers share the result, so only read it."""
        found = []
        for key, body in self.items.items():
            if key.namespace == namespace:
                if not isinstance(parsed := self._models.get(key), model):
                    parsed = self._models[key] = model.model_validate(body)
                found.append(parsed)
        return found

    def _drop_model(self, old: Json | None, new: Json | None) -> None:
        self._models.pop(Key.of(new or old or {}), None)


def _compact(body: Json) -> Json:
    """A copy whose short strings, and so its keys, are shared with those of other objects."""
    body = body | {"metadata": dict(body["metadata"])}
    body["metadata"].pop("managedFields", None)
    try:
        copy: Json = pydantic_core.from_json(pydantic_core.to_json(body), cache_strings="all")
    except (ValueError, RuntimeError):  # It is nested too deeply.
        return body
    return copy
