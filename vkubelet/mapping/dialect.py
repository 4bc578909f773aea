"""YAML as kubectl reads it, which PyYAML by itself does not quite."""

import re
from collections.abc import Iterable

import yaml

from sluice.core.resources.kinds import Json

_TAG = "tag:yaml.org,2002:"
# To kubectl these are booleans and numbers.
_NOT_TEXT = re.compile(r"[yn]|[-+]?[0-9._]+(e[-+]?[0-9]+)?|[-+]?0[box][0-9a-f_]+", re.IGNORECASE)


class Loader(yaml.SafeLoader):
    """Dates, and times such as 1:30:00, stay text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        number = node.tag in (f"{_TAG}int", f"{_TAG}float")
        if node.tag == f"{_TAG}timestamp" or (number and ":" in node.value):
            node.tag = f"{_TAG}str"
        return super().construct_object(node, deep)


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        if tag == f"{_TAG}str":
            style = "|" if "\n" in value else "'" if _NOT_TEXT.fullmatch(value) else style
            # Left bare, YAML would take these for the ends of lines.
            style = '"' if set(value) & set("\x85\u2028\u2029") else style
        return super().represent_scalar(tag, value, style)


def dump(bodies: Iterable[Json]) -> str:
    return yaml.dump_all(bodies, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
