"""The types of the fields that the mapping reads, to check where no API server has."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, StrictInt, StrictStr

from sluice.core.resources.base import Model
from vkubelet.translation import sizes


def _quantity(value: object) -> object:
    try:
        if 0 <= sizes.quantity(str(value)) < 2**63:
            return value
    except (ValueError, ArithmeticError):
        pass
    raise ValueError("give a quantity, such as 500m, 2 or 4Gi")


Amounts = dict[str, Annotated[Any, pydantic.AfterValidator(_quantity)]]
Seconds = Annotated[StrictInt, Field(ge=0, lt=2**63)]


class Metadata(Model):
    namespace: StrictStr = ""
    annotations: dict[str, StrictStr] = Field(default_factory=dict)


class Resources(Model):
    requests: Amounts = Field(default_factory=dict)
    limits: Amounts = Field(default_factory=dict)


class Container(Model):
    name: StrictStr
    resources: Resources | None = None


class Requirement(Model):
    key: StrictStr
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


class Term(Model):
    match_expressions: list[Requirement] = Field(default_factory=list)


class Required(Model):
    node_selector_terms: list[Term]


class NodeAffinity(Model):
    required_during_scheduling_ignored_during_execution: Required | None = None


class Affinity(Model):
    node_affinity: NodeAffinity | None = None


class OwnerSpec(Model):
    active_deadline_seconds: Seconds | None = None


class PodSpec(OwnerSpec):
    containers: list[Container] = Field(min_length=1)
    init_containers: list[Container] = Field(default_factory=list)
    resources: Resources | None = None
    overhead: Amounts = Field(default_factory=dict)
    node_selector: dict[str, StrictStr] = Field(default_factory=dict)
    affinity: Affinity | None = None
    priority: StrictInt = 0
    priority_class_name: StrictStr = ""
    termination_grace_period_seconds: Seconds = 30


class Object(Model):
    metadata: Metadata | None = None


class Owner(Object):
    spec: OwnerSpec


class Pod(Object):
    spec: PodSpec


def describe(error: pydantic.ValidationError) -> str:
    first = error.errors()[0]
    advice = ". Put it in quotes" if first["type"] == "string_type" else ""
    cause = "It should be a mapping" if first["type"] == "model_type" else first["msg"]
    return f"{'.'.join(map(str, first['loc']))}: {cause.removeprefix('Value error, ')}{advice}."
