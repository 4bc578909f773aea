"""What a recipe of either language says about machines.

A recipe may hold credentials anywhere. So errors and notes name a place or a key, never a value.
"""

import dataclasses
import math
from typing import NamedTuple

from sluice.core.errors import SluiceError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_SYSTEMS = 32
MAX_MACHINES = 10_000

MIB, GIB = 2**20, 2**30


class Note(NamedTuple):
    kind: str
    where: str
    text: str


class Notes(list[Note]):
    def left_out(self, where: str, text: str) -> None:
        self.append(Note("left out", where, text))

    def check(self, where: str, text: str) -> None:
        """Something that was assumed, or that means a little else in Sluice."""
        self.append(Note("check", where, text))


class BadRecipe(SluiceError):
    def __init__(self, where: str, text: str) -> None:
        super().__init__(f"{where}: {text}")


@dataclasses.dataclass
class System:
    """One kind of machine."""

    name: str
    where: str
    front: bool = False
    worker: bool = False
    count: int = 0
    """How many there are at least."""
    most: int | None = None
    """None where the recipe sets no limit."""
    cpus: int | None = None
    memory_mib: int | None = None
    gpus: int | None = None
    disk_gib: int | None = None
    size: str | None = None
    image_url: str | None = dataclasses.field(default=None, repr=False)
    price: float | None = None
    public: bool = False
    network: str | None = None
    zone: str | None = None
    fallback: str | None = None
    reuse: bool = False
    golden: bool = False
    queues: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Recipe:
    systems: list[System]
    scheduler: str | None
    notes: Notes


def whole(value: object, where: str, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise BadRecipe(where, f"give a whole number from {low} to {high}.")
    if value % 1:
        raise BadRecipe(where, "give a whole number.")
    return int(value)


def memory_mib(size: float, where: str) -> int:
    if not 128 * 10**6 <= size <= 2**26 * MIB:
        raise BadRecipe(where, "give a size from 128 MB to 64 TiB, with its unit.")
    return max(128, math.ceil(size / MIB))


def disk_gib(size: float, where: str) -> int:
    if not MIB <= size <= 65536 * GIB:
        raise BadRecipe(where, "give a size from 1 MiB to 64 TiB, with its unit.")
    return math.ceil(size / GIB)
