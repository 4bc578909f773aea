"""Turns a dependency on a Job, such as afterok:job/prepare, into one that Slurm knows."""

import re
from collections.abc import Callable
from typing import NamedTuple

from vkubelet.translation.inputs import Refusal

PREFIX = "job/"
_NAMED = re.compile(rf"{PREFIX}([-a-z0-9.]+)(\+[0-9]+)?")
_KINDS = ("after", "afterany", "afterburstbuffer", "aftercorr", "afternotok", "afterok")


class Earlier(NamedTuple):
    """What the pods of a Job show."""

    # Slurm's, if it has them.
    numbers: list[str]
    # None where only Slurm can tell, which then has them.
    succeeded: bool | None


def stays_in_namespace(text: str) -> bool:
    terms = [term.split(":") for term in re.split("[,?]", text)]
    return all(
        all(map(_NAMED.fullmatch, targets)) if targets else kind.lower() == "singleton"
        for kind, *targets in terms
    )


def resolve(text: str, look_up: Callable[[str], Earlier]) -> str:
    """Slurm soon forgets a job that has ended, so a dependency on such a one is settled here."""
    if PREFIX not in text:
        return text
    any_will_do = "?" in text
    if any_will_do and "," in text:
        raise Refusal("InvalidOption", "--dependency cannot have both , and ?. Use one of them.")
    terms: list[str] = []
    for kind, *targets in (term.split(":") for term in re.split("[,?]", text)):
        terms += [] if targets else [kind]
        for target in targets:
            found = _resolve(kind.lower(), target, look_up)
            if found is True and any_will_do:
                return ""
            if found is False and not any_will_do:
                raise _never(f"{kind}:{target}")
            terms += [f"{kind}:{number}" for number in found] if isinstance(found, list) else []
    if any_will_do and not terms:
        raise _never(text)
    return ("?" if any_will_do else ",").join(terms)


def _resolve(kind: str, target: str, look_up: Callable[[str], Earlier]) -> list[str] | bool:
    """What Slurm is to wait for, or whether the dependency is met."""
    if not (named := _NAMED.fullmatch(target)):
        return [target]
    if kind not in _KINDS:
        advice = f"Use one of {', '.join(_KINDS)}."
        raise Refusal("InvalidOption", f"--dependency has no type {kind[:64]!r}. {advice}")
    (numbers, succeeded), delay = look_up(named[1]), named[2] or ""
    # Only Slurm knows when a job started, and which task goes with which.
    undecided = succeeded is None or (
        numbers and (delay or (kind == "aftercorr" and not succeeded))
    )
    if not undecided:
        return succeeded != (kind == "afternotok") or not kind.endswith(("ok", "corr"))
    return [number + delay for number in numbers]


def _never(text: str) -> Refusal:
    message = f"The job's dependency {text} can no longer be met. Run that Job again, or remove it."
    return Refusal("DependencyNeverSatisfied", message)
