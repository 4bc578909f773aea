"""Works out a container's variables, and expands Kubernetes' $(NAME)."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import Blocked

if TYPE_CHECKING:
    from slurm_bridge.runner.inputs import gangs

MAX_BYTES = 1 << 20
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


class Facts(NamedTuple):
    """What is known only once the job has a node. CPU and memory are the pod's allocation."""

    address: str = ""
    cpu: float = 0
    memory: float = 0
    # For a pod of a gang.
    rank: gangs.Rank | None = None
    node_address: str = ""

    def of(self, value: shapes.Value) -> str:
        if value["fact"] == "address":
            return self.node_address if value.get("ofNode") else self.address
        return str(math.ceil(getattr(self, value["fact"]) / value["divisor"]))


class Resolved(NamedTuple):
    env: dict[str, str]
    command: list[str]
    args: list[str]


def resolve(spec: shapes.Container, services: Mapping[str, str], facts: Facts) -> Resolved:
    env, size = dict(services), 0

    def counted(text: str) -> str:
        nonlocal size
        size += len(text)
        _require_small(size)
        return text

    for name, value in spec["env"]:
        if "template" in value:
            env[name] = counted(expand(value["template"], env))
        else:
            env[name] = counted(facts.of(value) if "fact" in value else value["text"])
    command = [counted(expand(word, env)) for word in spec["command"]]
    return Resolved(env, command, [counted(expand(word, env)) for word in spec["args"]])


def expand(text: str, variables: Mapping[str, str]) -> str:
    """$$ is a dollar sign, and an unknown name stays as it is."""
    size = len(text)

    def replace(found: re.Match[str]) -> str:
        nonlocal size
        value = "$" if found[1] is None else variables.get(found[1], found[0])
        size += len(value)
        _require_small(size)
        return value

    # No reference ends past the last bracket, and looking for one there takes quadratic time.
    closed, bracket, rest = text.rpartition(")")
    return _REFERENCE.sub(replace, closed + bracket) + rest.replace("$$", "$")


def _require_small(size: int) -> None:
    if size > MAX_BYTES:
        message = "The container's commands and env exceed 1 MiB. Move the data into a file."
        raise Blocked("CreateContainerConfigError", message)
