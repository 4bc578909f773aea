"""Writes to the API server that are shown as a diff, and undone together if a later step fails."""

import asyncio
import contextlib
import difflib
import functools
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Self

import yaml

from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client, Conflict, NotFound, merge_patch
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key, Kind

_OWN_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")
_GONE_SECONDS = 15

log = logging.getLogger(__name__)

Undo = Callable[[], Awaitable[object]]


class Transaction:
    """In a dry run the API server checks each write, and stores none."""

    def __init__(self, api: Client, *, dry_run: bool, show: Callable[[str], None]) -> None:
        self.api, self.dry_run, self._show = api, dry_run, show
        self._query = {"dryRun": "All"} if dry_run else {}
        self._undos: list[tuple[str, Undo]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or not self._undos:
            return
        left, answering = [], True
        for title, undo in reversed(self._undos):
            log.info("Undoing the change to %s", title)
            try:
                # Or each of thousands of steps would wait for its own timeout.
                if not answering:
                    raise ApiError(0, "not tried")
                await undo()
            except (SluiceError, OSError) as failure:
                answering = not isinstance(failure, ApiError) or failure.status != 0
                left.append(f"{title} ({failure})")
        outcome = "Every change was undone."
        if left:
            more = f" and {len(left) - 5} more" if len(left) > 5 else ""
            outcome = f"Could not undo {', '.join(left[:5])}{more}. Run the command again."
        if isinstance(error, SluiceError):
            raise SluiceError(f"{error}\n{outcome}") from error
        log.warning(outcome)

    def commit(self) -> None:
        """What has been done so far stays, whatever follows."""
        self._undos.clear()

    def on_failure(self, title: str, undo: Undo) -> None:
        if not self.dry_run:
            self._undos.append((title, undo))

    async def create(
        self, kind: Kind, body: Json, *, checked: bool = True, before_undo: Undo | None = None
    ) -> Json:
        """`before_undo` may raise, to keep the object."""
        key = Key.of(body)
        self._announce("Creating", kind, key, None, body)
        if self.dry_run and not checked:
            return body
        typed = {"apiVersion": kind.api_version, "kind": kind.name, **body}
        # Beforehand, as the write may be stored although its answer is lost.
        self.on_failure(
            _title(kind, key), functools.partial(self._uncreate, kind, body, before_undo)
        )
        with self._unless_refused():
            return await self.api.request(
                "POST", kind.path(key.namespace), typed, query=self._query
            )

    async def set_status(self, kind: Kind, body: Json, status: Json) -> None:
        """Provided that the object is still exactly as it was read."""
        key, metadata, old = Key.of(body), body["metadata"], body.get("status", {})
        self._announce("Changing", kind, key, body, body | {"status": status})
        back = {"metadata": {"uid": metadata["uid"]}, "status": merge_patch(status, old)}
        self.on_failure(
            _title(kind, key), lambda: self.api.patch(kind, key, back, subresource="status")
        )
        patch = {"metadata": _version(body), "status": merge_patch(old, status)}
        with self._unless_refused():
            await self.api.request(
                "PATCH",
                kind.path(*key, "status"),
                patch,
                query=self._query,
                content_type="application/merge-patch+json",
            )

    async def delete(self, kind: Kind, body: Json, *, restore: Json | None = None) -> None:
        """Provided that it is still exactly as it was read. Only `restore` can be put back."""
        key = Key.of(body)
        if restore:
            self.on_failure(_title(kind, key), functools.partial(self._restore, kind, restore))
        options = {"preconditions": _version(body), "dryRun": list(self._query.values())}
        with contextlib.suppress(NotFound), self._unless_refused(pending=bool(restore)):
            await self.api.request("DELETE", kind.path(*key), options)
        self._announce("Deleted", kind, key, restore or body, None)

    @contextlib.contextmanager
    def _unless_refused(self, *, pending: bool = True) -> Iterator[None]:
        """A refusal means that nothing was written, and what is there is someone else's."""
        try:
            yield
        except ApiError as error:
            if pending and 400 <= error.status < 500 and not self.dry_run:
                self._undos.pop()
            raise

    async def _uncreate(self, kind: Kind, body: Json, before: Undo | None) -> None:
        found = await self.api.find(kind, Key.of(body))
        if found and _contains(found, body):
            if before:
                await before()
            await self.api.delete(kind, Key.of(body), uid=found["metadata"]["uid"])
        elif found:
            raise SluiceError("someone else has changed it")

    async def _restore(self, kind: Kind, body: Json) -> None:
        try:
            async with asyncio.timeout(_GONE_SECONDS):
                while found := await self.api.find(kind, Key.of(body)):
                    if "deletionTimestamp" not in found["metadata"]:
                        return
                    await asyncio.sleep(0.1)
        except TimeoutError:
            raise SluiceError("it is still being deleted") from None
        with contextlib.suppress(Conflict):
            await self.api.create(kind, _essence(body))

    def _announce(
        self, verb: str, kind: Kind, key: Key, old: Json | None, new: Json | None
    ) -> None:
        if not self.dry_run:
            log.info("%s %s", verb, _title(kind, key))
        before, after = (f"{kind.name}/{key}" if body else "/dev/null" for body in (old, new))
        diff = difflib.unified_diff(
            _lines(kind, old), _lines(kind, new), before, after, lineterm=""
        )
        self._show("\n".join(diff))


def _title(kind: Kind, key: Key) -> str:
    return f"{kind.name} {key.name}"


def _version(body: Json) -> Json:
    return {name: body["metadata"][name] for name in ("uid", "resourceVersion")}


def _essence(body: Json) -> Json:
    metadata = {name: value for name in _OWN_METADATA if (value := body["metadata"].get(name))}
    return body | {"metadata": metadata}


def _lines(kind: Kind, body: Json | None) -> list[str]:
    if body is None:
        return []
    shown = {"apiVersion": kind.api_version, "kind": kind.name} | _essence(body)
    if kind == kinds.SECRET:
        shown["data"] = dict.fromkeys(body["data"], "(not shown)")
    return yaml.safe_dump(shown, width=4096).splitlines()


def _contains(whole: object, part: object) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(_contains(whole.get(name, {}), value) for name, value in part.items())
    return whole == part
