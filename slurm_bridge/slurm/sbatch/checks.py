"""Checks options against the table, and combines them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from slurm_bridge.slurm.errors import Refusal
from slurm_bridge.slurm.sbatch import table, values

# In a mapping of options, an empty value stands for no argument, if the option may have none.
Options = dict[str, str]


class BadOption(Refusal, ValueError):
    """The message names the cause and the remedy."""


def nearest(word: str, names: Iterable[str]) -> str:
    """By shared letters and pairs of letters, which the admission policy can also work out."""
    word = word[:64].lower()

    def likeness(name: str) -> int:
        framed = f"^{name}$"
        pairs = sum(framed[at : at + 2] in f"^{word}$" for at in range(len(name) + 1))
        return (pairs + sum(letter in word for letter in name)) * 1000 // (len(name) + len(word))

    return max(sorted(names), key=likeness)


def look_up(name: str) -> table.Option:
    """Only by its full name: what an abbreviation means depends on the release and its plugins."""
    if name not in table.OPTIONS:
        guess = nearest(name, table.OPTIONS)
        raise BadOption(f"sbatch has no option {name[:64]!r}. Did you mean {guess}?")
    return table.OPTIONS[name]


def check(name: str, value: str) -> table.Option:
    option = look_up(name)
    if option.objection:
        raise BadOption(f"A pod cannot have --{name}: {option.objection}.")
    if len(value) > values.MAX_LENGTH:
        raise BadOption(f"The value of --{name} exceeds {values.MAX_LENGTH} characters. Cut it.")
    # For these two, sbatch prints a list and submits nothing.
    if not option.form.fits(value) or (name == "gres" and value.lower() in ("help", "list")):
        raise BadOption(f"--{name} cannot be {value[:64]!r}. Give {option.form.advice}.")
    return option


def require_no_rivals(names: Iterable[str]) -> None:
    present = set(names)
    for group in table.RIVALS:
        if len(found := [name for name in group if name in present]) > 1:
            raise BadOption(f"--{found[0]} and --{found[1]} exclude each other. Remove one.")


def displaced_by(name: str) -> tuple[str, ...]:
    return next((group for group in table.RIVALS if name in group), (name,))


def component_of(key: str) -> tuple[int, str]:
    """The number of a heterogeneous job's component, and the option's name."""
    found = re.fullmatch(r"([1-9][0-9]?)\.(.+)", key)
    return (int(found[1]), found[2]) if found else (0, key)


def argument(key: str, value: str) -> str:
    name = component_of(key)[1]
    needed = name in table.OPTIONS and table.OPTIONS[name].argument is table.Argument.REQUIRED
    return f"--{name}={value}" if value or needed else f"--{name}"


def arguments(options: Mapping[str, str]) -> list[str]:
    found: list[str] = []
    reached = 0
    for key in sorted(options, key=lambda key: component_of(key)[0]):
        number = component_of(key)[0]
        found += [*":" * (number - reached), argument(key, options[key])]
        reached = number
    return found


def complete(usual: Mapping[str, str], asked: Mapping[str, str]) -> Options:
    """One task on one node, and the usual options, wherever nothing else was asked."""
    for name, value in asked.items():
        check(name, value)
    require_no_rivals(asked)
    displaced = {rival for name in asked for rival in displaced_by(name)}
    if any(name in asked for name in table.TASK_COUNTS):
        displaced.add("ntasks")
    rest = {"nodes": "1", "ntasks": "1", **usual}
    return {**{k: v for k, v in rest.items() if v and k not in displaced}, **asked}


def pods_per_node(options: Mapping[str, str], size: int) -> int:
    each = int(options.get("ntasks-per-node", 1))
    if size % each:
        advice = f"Make it a divisor of {size}, or change the number of pods."
        raise BadOption(f"--ntasks-per-node={each} cannot share out {size} pods evenly. {advice}")
    if int(options.get("ntasks", size)) != size or "ntasks-per-gpu" in options:
        advice = "Remove --ntasks and --ntasks-per-gpu, and use --ntasks-per-node."
        raise BadOption(f"Each of the gang's {size} pods is one task. {advice}")
    return each


def complete_gang(usual: Mapping[str, str], asked: Mapping[str, str], size: int) -> Options:
    """For a job that has a task for each pod of a gang."""
    options = complete(usual, asked)
    each = pods_per_node(asked, size)
    if "nodes" in asked and each != size:
        raise BadOption("A gang's pods decide its nodes. Remove --nodes, or set --ntasks-per-node.")
    return options | {"nodes": str(size // each), "ntasks": str(size), "ntasks-per-node": str(each)}
