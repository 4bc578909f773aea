"""Reads the long lists that sacct and kubectl print as JSON or YAML, one item at a time."""

import contextlib
import json
import pathlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from simulator.inputs import documents, text
from simulator.inputs.text import InputError

_LISTS = ("items", "jobs")
_MAX_ITEM = 2**26
_MAX_DEPTH = 100
_BLANK = re.compile(r"[\s,:]*")
# A line or two before it are for the reader to refuse, which can say why.
_JSON = re.compile(r'\s*+([^\n{]*+\n\s*+){0,2}(\[\s*+)?\{\s*["}]')
_YAML = re.compile(r"^(- )?(apiVersion|kind|items|jobs|meta):(\s|$)", re.MULTILINE)


class Item(NamedTuple):
    dump: int
    """Which of the file's lists it is from. Files are often joined with cat."""
    line: int
    fields: Any
    """From YAML, every value is a string or None."""


def recognises(beginning: str) -> bool:
    return bool(_JSON.match(beginning) or _YAML.search(beginning))


def items(path: pathlib.Path) -> Iterator[Item]:
    """Those under `items` or `jobs`, or of a bare list. Any other document is itself an item."""
    try:
        yield from _Json(path).items() if _JSON.match(text.beginning(path)) else _yaml_items(path)
    except RecursionError:
        raise InputError(path, None, None, f"it nests more than {_MAX_DEPTH} deep.") from None


@contextlib.contextmanager
def expecting(what: str, path: pathlib.Path, item: Item) -> Iterator[None]:
    """Blames the item for whatever goes wrong in taking it apart."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(path, item.line, None, f"this is no {what} prints it: {cause}.") from None


class _Json:
    def __init__(self, path: pathlib.Path) -> None:
        self._path, self._pieces, self._decoder = path, text.pieces(path), json.JSONDecoder()
        self._text, self._at, self._line, self._counted = "", 0, 1, 0

    def items(self) -> Iterator[Item]:
        dump = 0
        while self._peek():
            line, fields = self._line_now(), {}
            if self._peek() != "{":
                yield from self._list(dump := dump + 1)
                continue
            self._at, before = self._at + 1, dump
            while self._peek() != "}":
                key = str(self._value())
                if key in _LISTS and self._peek() == "[":
                    yield from self._list(dump := dump + 1)
                else:
                    fields[key] = self._value()
            self._at += 1
            if dump == before:
                yield Item(dump, line, fields)

    def _list(self, dump: int) -> Iterator[Item]:
        if self._peek() != "[":
            raise InputError(
                self._path, self._line_now(), None, "this line is not JSON. Remove it."
            )
        self._at += 1
        while self._peek() != "]":
            yield Item(dump, self._line_now(), self._value())
        self._at += 1

    def _peek(self) -> str:
        """The next sign that matters, or nothing at the end of the file."""
        while True:
            self._at = _BLANK.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except ValueError as error:
                if len(self._text) - self._at < _MAX_ITEM and self._more():
                    continue
                line = self._line_now() + self._text.count("\n", self._at, getattr(error, "pos", 0))
                problem = f"it is not valid JSON: {getattr(error, 'msg', error)}. Is it complete?"
                raise InputError(self._path, line, None, problem) from None
            if end < len(self._text) or not self._more():  # A number may go on.
                self._at = end
                return value

    def _more(self) -> bool:
        if piece := next(self._pieces, ""):
            self._line_now()
            self._text, self._at, self._counted = self._text[self._at :] + piece, 0, 0
        return bool(piece)

    def _line_now(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line


class _Stream:
    def __init__(self, path: pathlib.Path) -> None:
        self._pieces = text.pieces(path)

    def read(self, _: int = 0, /) -> str:
        return next(self._pieces, "")


def _yaml_items(path: pathlib.Path) -> Iterator[Item]:
    """By events, as two outputs of kubectl that are joined make one mapping with each key twice."""
    events, dump = yaml.parse(_Stream(path), yaml.CSafeLoader), 0

    def inside() -> Iterator[Any]:
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            yield event

    def build(event: Any, depth: int = 0) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            return None if not event.style and event.value in ("", "~", "null") else event.value
        if isinstance(event, yaml.AliasEvent):
            problem = "it has an alias, which kubectl and sacct never print. Write the value out."
            raise InputError(path, event.start_mark.line + 1, None, problem)  # type: ignore[union-attr]
        if depth > _MAX_DEPTH:
            raise RecursionError
        if isinstance(event, yaml.SequenceStartEvent):
            return [build(each, depth + 1) for each in inside()]
        return {str(build(key, depth + 1)): build(next(events), depth + 1) for key in inside()}

    def listed(dump: int) -> Iterator[Item]:
        return (Item(dump, each.start_mark.line + 1, build(each)) for each in inside())

    try:
        for top in events:
            if isinstance(top, yaml.SequenceStartEvent):
                yield from listed(dump := dump + 1)
            elif isinstance(top, yaml.MappingStartEvent):
                fields: dict[str, Any] = {}
                before, line = dump, top.start_mark.line + 1  # type: ignore[union-attr]
                for event in inside():
                    key, value = str(build(event)), next(events)
                    if key in _LISTS and isinstance(value, yaml.SequenceStartEvent):
                        yield from listed(dump := dump + 1)
                        continue
                    if key in fields and dump == before:
                        yield Item(dump, line, fields)
                        fields, line = {}, event.start_mark.line + 1
                    fields[key] = build(value)
                if dump == before:
                    yield Item(dump, line, fields)
    except yaml.YAMLError as error:
        raise documents.invalid(path, error) from None
