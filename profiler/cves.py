"""Counts open CVEs, from a mirror of the feed that Debian publishes for debsecan."""

from __future__ import annotations

import collections
import functools
import itertools
import pathlib
import re
import time
import zlib
from typing import NamedTuple

from profiler import values
from profiler.values import Json, Values

NAMES = ("openCves", "fixableCves")
MAX_FEED_BYTES = 128 << 20
_RUNS = re.compile(r"(\D*)(\d*)")


class Entry(NamedTuple):
    cve: str
    of_binary: bool
    fixable: bool
    # The first version without it, if there is one, and older ones that have the fix too.
    fixed_in: str
    backports: list[str]


def count(inventory: Json, folder: pathlib.Path | None) -> Values:
    """`inventory` is what probes.packages found. The folder has one feed for each suite."""
    if folder is None:
        return dict.fromkeys(NAMES, values.absent("no mirrored feed was given with --cve-feed"))
    if "value" not in inventory:
        return dict.fromkeys(NAMES, inventory)
    suite = inventory["value"]["suite"]
    try:
        if not re.fullmatch(r"[a-z]+", suite):
            raise ValueError("that is no suite's name")
        changed = (folder / suite).stat().st_mtime
        feed = _read(folder / suite, changed)
    except (OSError, ValueError, IndexError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        return dict.fromkeys(NAMES, values.unknown(f"cannot use the feed {suite!r}: {cause}"))
    found = []
    for name, version, source, source_version in inventory["value"]["packages"]:
        found += [e for e in feed.get(name, ()) if e.of_binary and _affects(e, version)]
        of_source = (entry for entry in feed.get(source, ()) if not entry.of_binary)
        found += [entry for entry in of_source if _affects(entry, source_version)]
    note = f"by Debian's feed for {suite}, mirrored on {time.strftime('%F', time.gmtime(changed))}"
    counts = len({e.cve for e in found}), len({e.cve for e in found if e.fixable})
    return {name: values.looked_up(number, note) for name, number in zip(NAMES, counts)}


def _affects(entry: Entry, version: str) -> bool:
    older = not entry.fixed_in or compare(version, entry.fixed_in) < 0
    return older and all(compare(version, other) for other in entry.backports)


@functools.lru_cache(maxsize=4)
def _read(path: pathlib.Path, changed: float) -> dict[str, list[Entry]]:
    """`changed` only tells the cache of a new file."""
    unpacker = zlib.decompressobj()
    with path.open("rb") as file:
        data = unpacker.decompress(file.read(MAX_FEED_BYTES), MAX_FEED_BYTES)
    if not unpacker.eof:
        raise ValueError(f"it is cut short, or over {MAX_FEED_BYTES >> 20} MiB; mirror it again")
    lines = iter(data.decode(errors="replace").split("\n"))
    if next(lines) != "VERSION 1":
        raise ValueError("it does not start with VERSION 1")
    names = [line.partition(",")[0] for line in itertools.takewhile(bool, lines)]
    feed = collections.defaultdict(list)
    for line in itertools.takewhile(bool, lines):
        package, number, flags, fixed_in, backports = line.split(",", 4)
        # The rest are Debian's own temporary names.
        if (name := names[int(number)]).startswith("CVE-"):
            entry = Entry(name, flags[0] == "B", flags[3] == "F", fixed_in, backports.split())
            feed[package].append(entry)
    return dict(feed)


def compare(one: str, other: str) -> int:
    """Order two versions as dpkg does."""
    for left, right in zip(_parts(one), _parts(other)):
        runs = itertools.zip_longest(_RUNS.findall(left), _RUNS.findall(right), fillvalue=("", ""))
        for pair in runs:
            first, second = ((_weights(text), int(digits or 0)) for text, digits in pair)
            if first != second:
                return -1 if first < second else 1
    return 0


def _parts(version: str) -> tuple[str, str, str]:
    epoch, rest = version.split(":", 1) if ":" in version else ("0", version)
    upstream, revision = rest.rsplit("-", 1) if "-" in rest else (rest, "")
    return epoch, upstream, revision


def _weights(text: str) -> list[int]:
    """A tilde sorts before the end of the text, and letters before other signs."""
    return [*(-1 if c == "~" else ord(c) + (0 if c.isalpha() else 256) for c in text), 0]
