"""How much a Site or a namespace has, and may have."""

from typing import Annotated

from pydantic import Field

from sluice.core.resources import base

Limit = Annotated[int, Field(ge=0, le=2**40)]
_WORDS = {"instances": "instances", "cpus": "CPUs", "memory_mib": "MiB of memory", "gpus": "GPUs"}


class Amounts(base.Model):
    instances: int = 0
    """Machines."""
    cpus: int = 0
    """Logical processors."""
    memory_mib: int = Field(default=0, alias="memoryMiB")
    """Memory."""
    gpus: int = 0
    """GPUs."""

    def __add__(self, other: "Amounts") -> "Amounts":
        return Amounts(**{name: getattr(self, name) + getattr(other, name) for name in _WORDS})


class Quota(base.Model):
    instances: Limit | None = None
    """Machines. What is left out has no limit."""
    cpus: Limit | None = None
    """Logical processors."""
    memory_mib: Limit | None = Field(default=None, alias="memoryMiB")
    """Memory."""
    gpus: Limit | None = None
    """GPUs."""

    def exceeded_by(self, wanted: Amounts) -> str | None:
        """The first limit that is passed, as `4 CPUs`."""
        for name, words in _WORDS.items():
            limit = getattr(self, name)
            if limit is not None and getattr(wanted, name) > limit:
                return f"{limit} {words}"
        return None
