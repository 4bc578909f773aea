"""Label selectors, with the meaning that Kubernetes gives them."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from sluice.core.resources import base


class Requirement(base.Model):
    key: str
    """The label to test."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How to test it."""
    values: list[str] = Field(default_factory=list)
    """The values for In and NotIn."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("Exists", "DoesNotExist"):
            return (self.key in labels) == (self.operator == "Exists")
        return (labels.get(self.key) in self.values) == (self.operator == "In")


class Selector(base.Model):
    match_labels: dict[str, str] = Field(default_factory=dict)
    """Labels that must all be present with these values."""
    match_expressions: list[Requirement] = Field(default_factory=list)
    """Requirements that must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        exact = self.match_labels.items() <= labels.items()
        return exact and all(item.matches(labels) for item in self.match_expressions)
