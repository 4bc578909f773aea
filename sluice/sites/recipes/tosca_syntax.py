"""Loads a TOSCA file within limits, and has tosca-parser check and convert its values.

The parser would fetch a template's imports. It only ever gets a template that is built here,
which also lets a node's type be one that only those imports define.
"""

import logging
from collections.abc import Mapping
from typing import Any

import yaml
from toscaparser import functions, tosca_template
from toscaparser.common import exception
from toscaparser.elements import scalarunit

from sluice.core.resources.kinds import Json
from sluice.sites.recipes import model
from sluice.sites.recipes.model import BadRecipe

MAX_VALUES = 100_000
SIZE = "scalar-unit.size"

# Its warnings quote values.
logging.getLogger("tosca").disabled = True


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """With keys in lower case. Of a repeated one, YAML would silently keep the last."""
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value).lower()) in seen:
                raise BadRecipe(f"line {key.start_mark.line + 1}", "this key is there twice.")
            seen.add(name)
        found = super().construct_mapping(node, deep)
        return {str(key).lower(): value for key, value in found.items()}


def load(text: str) -> Any:
    try:
        _measure(text)
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        message = "this is not one plain YAML document. Check its indentation, quotes and tags."
        raise BadRecipe(f"line {mark.line + 1}" if mark else "the file", message) from None
    except (ValueError, LookupError, AttributeError, OverflowError):
        raise BadRecipe("the file", "a date, number or tagged value is malformed.") from None


def _measure(text: str) -> None:
    """An alias counts as all that it stands for."""
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        count += 1
        if isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            sizes[event.anchor] = MAX_VALUES  # Until it ends, an alias to it would be a circle.
            unfinished.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
            sizes[anchor] = count - start
        if count > MAX_VALUES or len(unfinished) > model.MAX_DEPTH:
            limits = f"{model.MAX_DEPTH} levels and {MAX_VALUES} values, with aliases expanded"
            where = f"line {event.start_mark.line + 1}" if event.start_mark else "the file"
            raise BadRecipe(where, f"a template may have {limits}.")


def is_computed(value: object) -> bool:
    """Whether it needs a function other than get_input, or concat of such."""
    return any(functions.is_function(it) and not _input_of(it) for it in _parts(value) or [value])


def resolve(value: object, kind: str, where: str, inputs: Json, given: Mapping[str, object]) -> Any:
    """A size comes back in bytes."""
    schema = {"type": kind}
    if parts := _parts(value):
        filled = [_fill(part, where, inputs, given)[0] for part in parts]
        if not all(isinstance(part, str | int | float) for part in filled):
            raise BadRecipe(where, "concat takes only text and numbers.")
        if sum(len(str(part)) for part in filled) > model.MAX_BYTES:
            raise BadRecipe(where, "this is too long.")
        value = "".join(map(str, filled))
    else:
        value, constraints = _fill(value, where, inputs, given)
        # The parser checks a property's constraints, but not an input's.
        schema |= {"constraints": constraints} if constraints else {}
    try:
        value = int(value) if kind == "integer" and isinstance(value, str) else value
        holder = {"derived_from": "tosca.nodes.Root", "properties": {"value": schema}}
        nodes = {"node": {"type": "Holder", "properties": {"value": value}}}
        template = {
            "tosca_definitions_version": "tosca_simple_yaml_1_0",
            "node_types": {"Holder": holder},
            "topology_template": {"node_templates": nodes},
        }
        [node] = tosca_template.ToscaTemplate(yaml_dict_tpl=template).nodetemplates
        found = node.get_property_value("value")
        if kind == SIZE:
            return float(scalarunit.ScalarUnit_Size(found).get_num_from_scalar_unit())
        return found
    except Exception:  # It raises all kinds, and their texts quote the recipe.
        wanted = {SIZE: "a size such as 4 GB", "integer": "a whole number"}.get(kind, "text")
        raise BadRecipe(where, f"give {wanted}, within its input's constraints.") from None
    finally:
        exception.ExceptionCollector.stop()


def _parts(value: object) -> list[object]:
    parts = value.get("concat") if isinstance(value, dict) and len(value) == 1 else None
    return parts if isinstance(parts, list) else []


def _fill(value: object, where: str, inputs: Json, given: Mapping[str, object]) -> tuple[Any, Any]:
    """An input's value and its constraints."""
    if (name := _input_of(value)) is None:
        return value, None
    if not isinstance(declared := inputs.get(name), dict):
        raise BadRecipe(where, "its input is not among the template's inputs.")
    if (value := given.get(name, declared.get("default"))) is None:
        raise BadRecipe(where, f"its input has no default. Pass --input {name[:60]}=VALUE.")
    return value, declared.get("constraints")


def _input_of(value: object) -> str | None:
    name = value.get("get_input") if isinstance(value, dict) and len(value) == 1 else None
    name = name[0] if isinstance(name, list) and len(name) == 1 else name
    return name.lower() if isinstance(name, str) else None
