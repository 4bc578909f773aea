"""What a runner says of its pod. Its account can write anything there, so it is checked."""

from typing import Annotated, Literal

import pydantic
from pydantic import Field

from sluice.core import clock
from sluice.core.resources import base
from slurm_bridge.protocol import bridge_pb2 as pb


def _real_time(text: str) -> str:
    clock.parse_time(text)
    return text


Count = Annotated[int, Field(ge=0, lt=2**31)]
Amount = Annotated[float, Field(ge=0, lt=2**50)]
Seconds = Annotated[float, Field(ge=0, lt=2**33)]
Word = Annotated[str, Field(max_length=100)]
Text = Annotated[str, Field(max_length=4096)]
Time = Annotated[base.Time, pydantic.AfterValidator(_real_time)]


class Detail(base.Model):
    reason: Word | None = None
    message: Text | None = None
    exit_code: Count | None = None
    started_at: Time | None = None
    finished_at: Time | None = None


State = Annotated[dict[Literal["waiting", "running", "terminated"], Detail], Field(max_length=1)]


class Container(base.Model):
    state: State
    last_state: State = Field(default_factory=dict)
    restart_count: Count = 0
    started: bool = False
    ready: bool = False
    image_id: Text = Field(default="", alias="imageID")


class Event(base.Model):
    container: Word = ""
    reason: Word
    message: Text
    warning: bool = False
    count: Count = 1
    last_at: Time | None = None


class NetworkState(base.Model):
    port: Annotated[int, Field(ge=0, lt=2**16)] = 0
    own: bool = False
    addressed: bool = True
    calling: bool = False


class Report(base.Model):
    version: Literal[1] = 1
    node: Annotated[str, Field(max_length=253)] = ""
    started_at: Time | None = None
    prepared: bool = False
    # None until the runner knows. One that says nothing of it is on its node's network.
    network: NetworkState | None = Field(default_factory=NetworkState)
    outcome: Literal["Succeeded", "Failed", "Stopped"] | None = None
    reason: Word = ""
    message: Text = ""
    containers: dict[str, Container] = Field(default_factory=dict)
    events: list[Event] = Field(default_factory=list, max_length=64)

    @classmethod
    def of(cls, record: pb.Pod) -> "Report":
        try:
            return cls.model_validate_json(record.report or b'{"network": null}')
        except pydantic.ValidationError:
            return cls(network=None)


class ContainerUsage(base.Model):
    started_at: Seconds
    cpu_seconds: Seconds
    cores: Annotated[float, Field(ge=0, lt=2**20)]
    memory_bytes: Amount


class Usage(base.Model):
    version: Literal[1]
    time: Seconds
    cpu_seconds: Seconds
    containers: dict[str, ContainerUsage]
