"""Reads `[USER@]HOST[:PORT]` words, in which HOST may be a ClusterShell range."""

import math
import pathlib
import re
from collections.abc import Iterable

from ClusterShell import NodeSet

from sluice.core.errors import SluiceError
from sluice.registration import entries
from sluice.registration.entries import MAX_HOSTS, TOO_MANY, Entry

_MAX_WORD = 8192
_WORD = re.compile(
    r"(?:(?P<user>.+)@)?"
    r"(?:\[(?P<bracketed>[\w.]*:[\w:.]*:[\w:.]*)\]|(?P<hosts>[^:@]+))(?::(?P<port>[^:]*))?"
    r"|(?:(?P<bare_user>.+)@)?(?P<bare>[\w.]*:[\w:.]*:[\w:.]*)"
)
# A comma inside brackets belongs to the range.
_WORDS = re.compile(r"(?:\[[^\]\[]*\]|[^\s,])+")


def read(file: pathlib.Path, port: int, user: str) -> list[Entry]:
    found: list[Entry] = []
    for number, line in enumerate(entries.read_text(file).split("\n"), 1):
        try:
            found += parse([line.partition("#")[0]], port, user)
            if len(found) > MAX_HOSTS:
                raise SluiceError(TOO_MANY)
        except SluiceError as error:
            raise SluiceError(f"{file}:{number}: {error}") from None
    return found


def parse(texts: Iterable[str], port: int, user: str) -> list[Entry]:
    found: list[Entry] = []
    for word in _words(texts):
        if "=" in word or re.fullmatch(r"\[[a-zA-Z_][^:]*(:[a-z]+)?\]|.*\[\w+:\w+\].*", word):
            raise SluiceError(
                f"{word.partition('=')[0][:80]!r} is Ansible's syntax. Pass an inventory with "
                "--inventory, or write a range as node[01-16]."
            )
        parts = _WORD.fullmatch(word)
        if parts is None:
            raise SluiceError(f"Cannot read {word[:80]!r}. Give [USER@]HOST[:PORT].")
        login = parts["user"] or parts["bare_user"] or user
        own_port = port if parts["port"] is None else parts["port"]
        addresses = (
            _expand(parts["hosts"]) if parts["hosts"] else [parts["bracketed"] or parts["bare"]]
        )
        found += [entries.entry(address, own_port, login) for address in addresses]
        if len(found) > MAX_HOSTS:
            raise SluiceError(TOO_MANY)
    return found


def names(texts: Iterable[str]) -> list[str]:
    """The names of objects, each once."""
    found: dict[str, None] = {}
    for word in _words(texts):
        found |= dict.fromkeys(name.lower() for name in _expand(word))
        if len(found) > MAX_HOSTS:
            raise SluiceError(TOO_MANY)
    if not found:
        raise SluiceError("Name at least one host.")
    return list(found)


def _words(texts: Iterable[str]) -> Iterable[str]:
    for text in texts:
        for word in _WORDS.finditer(text):
            if len(word[0]) > _MAX_WORD:
                raise SluiceError(f"A word is over {_MAX_WORD} characters long. Split it.")
            yield word[0]


def _expand(pattern: str) -> list[str]:
    # ClusterShell builds a range as it reads it, so the size is checked first.
    if sum(map(_size, re.split(r"[!&^]", pattern))) > MAX_HOSTS:
        raise SluiceError(TOO_MANY)
    try:
        # With no resolver of groups, which would run the commands in its configuration.
        return list(NodeSet.NodeSet(pattern, resolver=NodeSet.RESOLVER_NOGROUP))
    except (NodeSet.NodeSetException, ValueError) as error:
        cause = f"Cannot read the range {pattern[:80]!r}: {str(error)[:120]}"
        raise SluiceError(f"{cause}. Write it as node[01-16,20].") from None


def _size(pattern: str) -> int:
    """At least as many as it names."""

    def span(part: str) -> int:
        if re.fullmatch(r"[0-9]+", part.strip()):
            return 1
        ends = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})(?:/([1-9][0-9]{0,17}))?", part.strip())
        if ends is None:
            raise SluiceError(f"Cannot read [{part[:40]}]. Write a range as node[01-16,20].")
        return abs(int(ends[2]) - int(ends[1])) // int(ends[3] or 1) + 1

    ranges = re.findall(r"\[([^\]]*)\]", pattern)
    return math.prod(sum(map(span, text.split(","))) for text in ranges)
