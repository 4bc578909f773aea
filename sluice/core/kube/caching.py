"""The last known state of the objects of one kind."""

import collections
from collections.abc import Callable, Container
from typing import Generic, NamedTuple, TypeVar

from sluice.core.resources.kinds import Json, Key

T = TypeVar("T")

_REMEMBERED_DELETIONS = 4096


class _Edition(NamedTuple):
    uid: str
    # Within one kind, resource versions are integers that only grow.
    version: int


class Cache(Generic[T]):
    """Watches, lists and write replies may feed it in any order."""

    def __init__(self, digest: Callable[[Json], T | None]) -> None:
        """`digest` returns what to keep of an object, or None to leave it out."""
        self.digest = digest
        self.items: dict[Key, T] = {}
        self._editions: dict[Key, _Edition] = {}
        self._listeners: list[Callable[[T | None, T | None], None]] = []
        # Stops a late reply or event from bringing a deleted object back.
        self._deleted: collections.OrderedDict[str, None] = collections.OrderedDict()

    def subscribe(self, listener: Callable[[T | None, T | None], None]) -> None:
        """It gets the old and the new item. One of them is None for a creation or a deletion."""
        self._listeners.append(listener)

    def put(self, body: Json) -> bool:
        """Return whether that has changed an item."""
        key, metadata = Key.of(body), body["metadata"]
        old = self._editions.get(key)
        new = _Edition(metadata["uid"], int(metadata["resourceVersion"]))
        if new.uid in self._deleted or (old and old.version >= new.version):
            return False
        item = self.digest(body)
        self._editions[key] = new
        return self._set(key, item)

    def remove(self, body: Json, *, for_good: bool = True) -> bool:
        """Likewise. An object that has only left a selection may come back."""
        return self._remove(Key.of(body), body["metadata"]["uid"], for_good)

    def keep_only(self, listed: Container[Key], listed_at: str) -> None:
        """Drop what a full list lacks, unless it has been learnt since that was made."""
        for key, edition in list(self._editions.items()):
            if key not in listed and edition.version <= int(listed_at):
                self._remove(key, edition.uid, for_good=True)

    def _remove(self, key: Key, uid: str, for_good: bool) -> bool:
        if for_good:
            self._deleted[uid] = None
            if len(self._deleted) > _REMEMBERED_DELETIONS:
                self._deleted.popitem(last=False)
        if key not in self._editions or self._editions[key].uid != uid:
            return False
        del self._editions[key]
        return self._set(key, None)

    def _set(self, key: Key, new: T | None) -> bool:
        old = self.items.get(key)
        if new is None:
            self.items.pop(key, None)
        else:
            self.items[key] = new
        if new == old:
            return False
        for listener in self._listeners:
            listener(old, new)
        return True
