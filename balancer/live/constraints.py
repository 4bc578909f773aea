"""Which nodes could have a part in a job with a given sbatch --constraint."""

import re
from collections.abc import Collection

from slurm_bridge.protocol import wellknown

_TOKEN = re.compile(r"[][()&|,]|\*\d+|[^][()&|,*]+")


def admits(constraint: str, features: Collection[str]) -> bool:
    """As in Slurm, operators have no precedence. With counts, as in [a*2&b*4], a node needs to
    meet only one part, as each of the job's nodes has only to."""
    counted = "*" in constraint
    # For each open bracket: the value so far, and whether the operator that follows is "or".
    stack = [(True, False)]
    for token in _TOKEN.findall(constraint):
        value, either = stack[-1]
        if token in "&,|":
            outermost = len(stack) == 1 + constraint.startswith("[")
            stack[-1] = value, token == "|" or (counted and outermost)
        elif token in "([":
            stack.append((True, False))
        elif token in ")]" and len(stack) > 1:
            stack.pop()
            stack[-1] = _join(*stack[-1], value)
        elif not token.startswith("*"):
            stack[-1] = _join(value, either, token in features)
    return stack[0][0]


def spans_sites(constraint: str) -> bool:
    """Whether it lets a job's nodes be in several sites, or counts out nodes in each."""
    words = set(_TOKEN.findall(constraint))
    counted = "*" in constraint and sum(map(wellknown.names_a_site, words)) > 1
    return counted or wellknown.ANY_SITE in words


def _join(value: bool, either: bool, other: bool) -> tuple[bool, bool]:
    return (value or other) if either else (value and other), False
