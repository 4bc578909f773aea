"""Label selectors, with the meaning that Kubernetes gives them."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.kinds import Json


def holds(expression: Json, labels: Mapping[str, str]) -> bool:
    value, operator = labels.get(expression["key"]), str(expression["operator"])
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    if operator in ("In", "NotIn"):
        return (value in expression["values"]) == (operator == "In")
    try:
        difference = int(value or "") - int(expression["values"][0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(holds(item, labels) for item in selector.get("matchExpressions", ()))


class Requirement(base.Model):
    key: str
    """The label to test."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How to test it."""
    values: list[str] = Field(default_factory=list)
    """The values for In and NotIn."""


class Selector(base.Model):
    match_labels: dict[str, str] = Field(default_factory=dict)
    """Labels that must all be present with these values."""
    match_expressions: list[Requirement] = Field(default_factory=list)
    """Requirements that must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        expressions = map(vars, self.match_expressions)
        return selects({"matchLabels": self.match_labels, "matchExpressions": expressions}, labels)
