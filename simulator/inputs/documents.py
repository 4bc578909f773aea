"""Reads YAML, and keeps each key's line for the errors."""

import pathlib
from typing import Any

import yaml

from simulator.inputs import text
from simulator.inputs.text import InputError

_MAX_BYTES = 2**24
_MAX_DEPTH = 20
_MAX_VALUES = 2_000_000


class Mapping(dict[str, Any]):
    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] = {}


def read(path: pathlib.Path) -> list[Any]:
    return parse("".join(text.blocks(path, _MAX_BYTES)), path)


def parse(content: str, source: object) -> list[Any]:
    """The documents that are not empty."""
    left = _MAX_VALUES
    scalars = yaml.constructor.SafeConstructor()

    def build(node: yaml.Node, depth: int) -> Any:
        nonlocal left
        left, line = left - 1, node.start_mark.line + 1
        if left < 0 or depth > _MAX_DEPTH:
            raise InputError(source, line, None, "its aliases expand too far.")
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return scalars.construct_object(node)
        keys = [key for key, _ in node.value if key.tag.endswith(":str")]
        if len({key.value for key in keys}) < len(keys):
            first = {key.value: key for key in reversed(keys)}
            again = next(key for key in keys if first[key.value] is not key)
            raise InputError(source, again.start_mark.line + 1, again.value, "it is there twice.")
        scalars.flatten_mapping(node)
        mapping = Mapping(line)
        for key, value in node.value:
            mapping[str(key.value)] = build(value, depth + 1)
            mapping.lines[str(key.value)] = key.start_mark.line + 1
        return mapping

    try:
        _refuse_depth(content, source)
        built = [build(node, 0) for node in yaml.compose_all(content, yaml.CSafeLoader)]
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise invalid(source, error) from None
    return [document for document in built if document is not None]


def invalid(source: object, error: Exception) -> InputError:
    mark = getattr(error, "problem_mark", None)
    problem = f"it is not valid YAML: {getattr(error, 'problem', error)}."
    return InputError(source, mark and mark.line + 1, None, problem)


def _refuse_depth(content: str, source: object) -> None:
    """The composer recurses, in C."""
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else None
            raise InputError(source, line, None, f"it nests more than {_MAX_DEPTH} deep.")
