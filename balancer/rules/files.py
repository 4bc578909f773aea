"""Reads rules from a file of their own, or from a Balancer's manifest."""

import re
from typing import NamedTuple

from sluice.core.errors import SluiceError
from slurm_bridge import texts
from vkubelet.mapping import manifests

MAX_BYTES = manifests.MAX_BYTES


class Text(NamedTuple):
    rules: str
    first_line: int | None = 1
    """The file's line on which the rules begin. None if their lines are not the file's."""
    time_zone: str | None = None


def read(data: bytes, balancer: str | None = None) -> Text:
    """`balancer` chooses among several in one file."""
    if len(data) > MAX_BYTES:
        raise SluiceError(f"The file exceeds {MAX_BYTES >> 20} MiB. Give one with only the rules.")
    try:
        text = texts.decode(data, "strict")
    except UnicodeDecodeError:
        raise SluiceError("The file is not UTF-8 text. Save it as that.") from None
    if text.lstrip().startswith(("(", ";")) or not re.search(r"\bkind[\"']? *:", text):
        return Text(text)
    found = [body for body in manifests.documents(data) if body["kind"] == "Balancer"]
    if len(found) > 1:
        found = [body for body in found if body.get("metadata", {}).get("name") == balancer]
    if len(found) != 1:
        raise SluiceError("Give a file with one Balancer, or choose one of them with --balancer.")
    spec = found[0].get("spec", {})
    rules, zone = spec.get("rules"), spec.get("timeZone", "UTC")
    if not isinstance(rules, str) or not isinstance(zone, str):
        raise SluiceError(
            "The Balancer's spec.rules or spec.timeZone is no text. Write `rules: |`."
        )
    return Text(rules, _first_line(rules, text), zone)


def _first_line(rules: str, manifest: str) -> int | None:
    wanted = [line.strip() for line in rules.rstrip().split("\n")]
    lines = [line.strip() for line in re.split("\r\n?|\n", manifest)]
    for number, line in enumerate(lines, 1):
        if re.match(r"rules *: *\|", line) and lines[number : number + len(wanted)] == wanted:
            return number + 1
    return None
