"""The last known state of the watched objects."""

import collections
from collections.abc import AsyncIterable, Callable, Container, Iterable
from typing import TypeVar

import pydantic
import pydantic_core

from sluice.core.resources.kinds import Json, Key

# Called with the old and the new body. One of them is None for a creation or a deletion.
Listener = Callable[[Json | None, Json | None], None]
M = TypeVar("M", bound=pydantic.BaseModel)

_REMEMBERED_DELETIONS = 4096


class Store:
    """The objects of one kind. Watches, lists and write replies may feed it in any order."""

    def __init__(self) -> None:
        self._bodies: dict[Key, Json] = {}
        self._models: dict[Key, pydantic.BaseModel] = {}
        self._listeners: list[Listener] = []
        # Stops a late reply or event from bringing a deleted object back.
        self._deleted: collections.OrderedDict[str, None] = collections.OrderedDict()

    def subscribe(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def get(self, key: Key) -> Json | None:
        return self._bodies.get(key)

    def all(self, namespace: str | None = None) -> list[Json]:
        return [body for key, body in self._bodies.items() if namespace in (None, key.namespace)]

    def models(self, model: type[M], namespace: str) -> list[M]:
        """Each state of an object is parsed once. All callers share the result, so only read it."""
        found = []
        for key, body in self._bodies.items():
            if key.namespace == namespace:
                if not isinstance(parsed := self._models.get(key), model):
                    parsed = self._models[key] = model.model_validate(body)
                found.append(parsed)
        return found

    def put(self, body: Json) -> None:
        key = Key.of(body)
        old = self._bodies.get(key)
        if body["metadata"]["uid"] in self._deleted or (old and _version(old) >= _version(body)):
            return
        body["metadata"].pop("managedFields", None)
        self._bodies[key] = body = _compact(body)
        self._tell(old, body)

    def remove(self, body: Json) -> None:
        key, uid = Key.of(body), body["metadata"]["uid"]
        self._deleted[uid] = None
        if len(self._deleted) > _REMEMBERED_DELETIONS:
            self._deleted.popitem(last=False)
        old = self._bodies.get(key)
        if old and old["metadata"]["uid"] == uid:
            del self._bodies[key]
            self._tell(old, None)

    def replace(self, bodies: Iterable[Json], listed_at: str) -> None:
        """Take a full list, keeping whatever has been learnt since it was made."""
        listed = {Key.of(body): body for body in bodies}
        self._keep_only(listed.keys(), listed_at)
        for body in listed.values():
            self.put(body)

    async def refill(self, pages: AsyncIterable[tuple[list[Json], str]]) -> str:
        """Likewise, but a page at a time, as a list is far larger than what is kept of it."""
        listed: set[Key] = set()
        async for bodies, listed_at in pages:  # noqa: B007
            listed.update(map(Key.of, bodies))
            for body in bodies:
                self.put(body)
        self._keep_only(listed, listed_at)
        return listed_at

    def _keep_only(self, listed: Container[Key], listed_at: str) -> None:
        for key, old in list(self._bodies.items()):
            if key not in listed and _version(old) <= int(listed_at):
                self.remove(old)

    def _tell(self, old: Json | None, new: Json | None) -> None:
        self._models.pop(Key.of(new or old or {}), None)
        for listener in self._listeners:
            listener(old, new)


def _compact(body: Json) -> Json:
    """A copy whose short strings, and so its keys, are shared with those of other objects."""
    try:
        copy: Json = pydantic_core.from_json(pydantic_core.to_json(body), cache_strings="all")
    except (ValueError, RuntimeError):  # It is nested too deeply.
        return body
    return copy


def _version(body: Json) -> int:
    # Within one kind, resource versions are integers that only grow.
    return int(body["metadata"]["resourceVersion"])
