"""What every Sluice resource is made of."""

import dataclasses
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

import pydantic
from pydantic import Field
from pydantic.alias_generators import to_camel

from sluice.core import clock, names
from sluice.core.resources.kinds import Json, Key, Kind

VERSION = "v1alpha1"
MAX_MESSAGE_LENGTH = 2000
# With no dot or slash, so that it names neither a collection nor a path.
ROLE_NAME = r"^[a-z][-a-z0-9_]*$"

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
Address = Annotated[str, Field(pattern=r"^[A-Za-z0-9:][-A-Za-z0-9.:]*$", max_length=253)]
Time = Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")]
Port = Annotated[int, Field(ge=1, le=65535)]
UnixName = Annotated[str, Field(pattern=r"^[A-Za-z_][-A-Za-z0-9_.@]*$", max_length=64)]
RoleName = Annotated[str, Field(pattern=ROLE_NAME, max_length=63)]
RoleNames = Annotated[list[RoleName], Field(max_length=32)]
AbsolutePath = Annotated[str, Field(pattern=r"^(/[-A-Za-z0-9_.+@]+)+$", max_length=1024)]


def rules(*checks: tuple[str, str]) -> Json:
    """CEL checks for the API server, as pairs of a rule and its message."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": text} for rule, text in checks]}


def checked_by(*checks: tuple[str, str]) -> pydantic.ConfigDict:
    """The same for a whole model, as its `model_config`. pydantic adds the inherited settings."""
    return {"json_schema_extra": rules(*checks)}


def keyed_by(field: str) -> Json:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [field]}


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        alias_generator=to_camel, populate_by_name=True, use_attribute_docstrings=True
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


M = TypeVar("M", bound=Model)


class Metadata(Model):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: list[str] = Field(default_factory=list)
    owner_references: list[Json] = Field(default_factory=list)


class TemplateMetadata(Model):
    labels: dict[str, str] | None = None
    """Labels for the objects made from this template."""
    annotations: dict[str, str] | None = None
    """Annotations for the objects made from this template."""


class TemplateBody(Model, Generic[M]):
    # In a CRD, {kind} becomes the kind that the template makes.
    metadata: TemplateMetadata | None = None
    """Metadata of each {kind}."""
    spec: M = Field(default_factory=dict, validate_default=True)
    """Spec of each {kind}."""


class TemplateSpec(Model, Generic[M]):
    template: M
    """What each {kind} starts as."""


class Endpoint(Model):
    host: Annotated[str, Field(min_length=1, max_length=512)]
    """Host name or IP address."""
    port: Port
    """TCP port."""


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """The cause, as one word for programs."""
    message: str = ""
    """The cause and the remedy, for people."""
    last_transition_time: str | None = None
    """When the status last changed."""
    observed_generation: int | None = None
    """The generation that the condition describes."""


def truth(value: bool | None) -> Literal["True", "False", "Unknown"]:
    return "Unknown" if value is None else "True" if value else "False"


class Status(Model):
    conditions: list[Condition] = Field(default_factory=list, json_schema_extra=keyed_by("type"))
    """What holds now, and why."""
    observed_generation: int | None = None
    """The last generation that was reconciled to the end."""

    def condition(self, type_: str) -> Condition | None:
        return next((item for item in self.conditions if item.type == type_), None)

    def is_true(self, type_: str) -> bool:
        found = self.condition(type_)
        return found is not None and found.status == "True"


@dataclasses.dataclass(frozen=True)
class Column:
    """One column of `kubectl get`. Wide columns appear only with `-o wide`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


def condition_columns(type_: str) -> tuple[Column, ...]:
    path = f'.status.conditions[?(@.type=="{type_}")]'
    return (
        Column(type_, f"{path}.status"),
        Column("Reason", f"{path}.reason"),
        Column("Message", f"{path}.message", wide=True),
    )


CLUSTER_COLUMN = Column("Cluster", r".metadata.labels.cluster\.x-k8s\.io/cluster-name")


class Object(Model):
    KIND: ClassVar[Kind]
    COLUMNS: ClassVar[tuple[Column, ...]] = ()

    metadata: Metadata

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def paused_by(self) -> str | None:
        marks = (names.PAUSED_ANNOTATION, names.DELETE_FOR_MOVE_ANNOTATION)
        return next((mark for mark in marks if mark in self.metadata.annotations), None)

    def owner(self, kind: Kind) -> Key | None:
        for reference in self.metadata.owner_references:
            group = reference["apiVersion"].split("/")[0]
            if (reference["kind"], group) == (kind.name, kind.group):
                return self.key.sibling(reference["name"])
        return None

    def reference(self, **extra: Any) -> Json:
        return self.KIND.reference(self.metadata.name, self.metadata.uid) | extra


class Resource(Object):
    """An object with conditions."""

    status: Status = Field(default_factory=Status)
    # The status as last read or written. Only what differs from it is written next.
    _published: Json = pydantic.PrivateAttr(default_factory=dict)

    def model_post_init(self, context: Any) -> None:
        self._published = self.status.to_json()

    def take_status_change(self) -> tuple[Json, Json]:
        """The status before and after the changes since the last call."""
        before, self._published = self._published, self.status.to_json()
        return before, self._published

    def set_condition(self, type_: str, value: bool | None, reason: str, message: str = "") -> bool:
        """Return whether the condition now says something new."""
        old = self.status.condition(type_)
        steady = old is not None and old.status == truth(value)
        new = Condition(
            type=type_,
            status=truth(value),
            reason=reason,
            message=message[:MAX_MESSAGE_LENGTH],
            last_transition_time=old.last_transition_time if old and steady else clock.now(),
            observed_generation=self.metadata.generation,
        )
        if old is None:
            self.status.conditions.append(new)
            return True
        self.status.conditions[self.status.conditions.index(old)] = new
        return not steady or (old.reason, old.message) != (new.reason, new.message)
