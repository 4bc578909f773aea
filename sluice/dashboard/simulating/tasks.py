"""What a worker can be asked. The server imports this, and none of the simulator."""

import pathlib
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from sluice.core.kube.credentials import Given
from sluice.core.resources import base

MAX_POLICIES = 6
LIVE, UPLOAD = "live", "upload"
# Each but the last two is a file of the examples. `policies` are those to offer first.
WORKLOADS = {
    "batch": {
        "title": "A busy batch queue",
        "about": "2,000 generated jobs on 16 hosts",
        "policies": ["fcfs", "easy", "sjf"],
    },
    "continuum": {
        "title": "Cloud, edge and IoT",
        "about": "Tasks of dependent pods on 12 unlike nodes",
        "policies": ["default", "best-fit", "round-robin"],
    },
    "pool": {
        "title": "A shared pool",
        "about": "Batch jobs, and pods by day, on 8 hosts",
        "policies": ["default", "best-fit", "energy"],
    },
    LIVE: {
        "title": "This pool, now",
        "about": "Its hosts, and the work that runs and waits",
        "policies": ["fcfs", "easy"],
    },
    UPLOAD: {
        "title": "Your own trace",
        "about": "SWF, sacct or CSV, plain or gzipped",
        "policies": ["fcfs", "easy"],
    },
}
# Only these, as a policy of one's own is a program.
POLICIES = {
    "Slurm": {
        "fcfs": "First come, first served",
        "sjf": "Shortest job first",
        "easy": "Backfill around the first job",
        "conservative": "Backfill that delays no job",
    },
    "Kubernetes": {
        "default": "As kube-scheduler",
        "best-fit": "The fullest node that fits",
        "most-available": "The emptiest node",
        "round-robin": "Each node in turn",
        "random": "Any node",
        "fgd": "The least GPU fragmentation",
        "energy": "The least added power",
        "cost": "The cheapest node",
    },
}


class Nodes(base.Model):
    count: Annotated[int, Field(ge=1, le=10_000)]
    cpus: Annotated[int, Field(ge=1, le=4096)]
    memory_gib: Annotated[int, Field(ge=1, le=65536)]
    gpus: Annotated[int, Field(ge=0, le=16)] = 0


class Question(base.Model):
    workload: str
    policies: list[str] = Field(min_length=1, max_length=MAX_POLICIES)
    file: Annotated[str, Field(max_length=255)] = "The trace"
    """An upload's name, which is only shown."""
    nodes: Nodes | None = None
    """For an upload. By default, the machine that the trace names."""

    @pydantic.model_validator(mode="after")
    def _offered(self) -> Self:
        if self.workload not in WORKLOADS:
            raise ValueError(f"the workloads are {', '.join(WORKLOADS)}")
        known = [name for side in POLICIES.values() for name in side]
        if not set(self.policies) <= set(known):
            raise ValueError(f"the policies are {', '.join(known)}")
        return self


class Comparison(base.Model):
    kind: Literal["comparison"] = "comparison"
    question: Question
    examples: pathlib.Path
    folder: pathlib.Path

    @property
    def trace(self) -> pathlib.Path:
        return self.folder / "trace"


class Prediction(base.Model):
    kind: Literal["prediction"] = "prediction"
    host: str
    to: str | None
    deadline: int | None


class Order(base.Model):
    task: Comparison | Prediction = Field(discriminator="kind")
    credentials: Given
    namespace: str
