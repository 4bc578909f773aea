"""The Balancers and rules that `sluice plan` and `sluice sim` read from files."""

import contextlib
import dataclasses
import functools
import pathlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import simulator as sim
from balancer.model import Side
from balancer.rules import engine, files
from balancer.simulating import manifests, piloting, replaying
from simulator.studies import Steerer
from sluice.cli import streams
from sluice.core.errors import SluiceError
from sluice.core.resources.balancers import BalancerSpec

_SLURM_NAME = re.compile("slurm|hpc|batch")


class RuleText(NamedTuple):
    source: str
    text: str
    first_line: int = 1


def rules_in(file: pathlib.Path | None) -> RuleText | None:
    if file is None:
        return None
    with streams.reading(file, files.MAX_BYTES) as data:
        return _rules(file, data)


def balancer_in(file: pathlib.Path) -> tuple[manifests.Manifest, RuleText | None]:
    with streams.reading(file, manifests.MAX_BYTES) as data:
        manifest = manifests.read(data)
        return manifest, _rules(file, data) if manifest.spec.rules else None


def _rules(file: pathlib.Path, data: bytes) -> RuleText:
    found = files.read(data)
    source = str(file) if found.first_line else f"{file}: spec.rules"
    return RuleText(source, found.rules, found.first_line or 1)


@contextlib.contextmanager
def loaded(rules: RuleText | None) -> Iterator[piloting.Propose | None]:
    if rules is None:
        yield None
        return
    try:
        with engine.Rules(rules.text, first_line=rules.first_line) as running:
            yield running.propose
    except engine.RuleError as error:
        raise SluiceError(f"{rules.source}: {error}") from None


@contextlib.contextmanager
def _steered(
    spec: BalancerSpec, sides: dict[str, Side], rules: RuleText | None, scenario: sim.Scenario
) -> Iterator[sim.Scenario]:
    """Puts a scenario under a Balancer. It is no closure, as a study's workers are sent it."""
    # A node with no side would be refused where both sides have work.
    nodes = [
        dataclasses.replace(node, side=sim.Side.FREE) if node.side is None else node
        for node in scenario.nodes
    ]
    stage = replaying.stage(dataclasses.replace(scenario, nodes=nodes), spec, sides)
    with loaded(rules) as propose:
        yield piloting.Pilot(stage, propose).scenario


def steerers(
    balancers: Sequence[pathlib.Path], rules: pathlib.Path | None, slurm_groups: Sequence[str]
) -> Mapping[str, Steerer]:
    """By the name of each file."""
    found, instead, unused = {}, rules_in(rules), set(slurm_groups)
    for file in balancers:
        manifest, own = balancer_in(file)
        names = [group.name for group in manifest.spec.groups]
        sides = manifest.sides | dict.fromkeys(slurm_groups, Side.SLURM)
        unused -= set(names)
        for name in (name for name in names if name not in sides):
            guessed = not slurm_groups and _SLURM_NAME.search(name)
            sides[name] = Side.SLURM if guessed else Side.KUBERNETES
            if not slurm_groups and name != sides[name].lower():
                print(
                    f"Taking {name} for a {sides[name]} group. See --slurm-group.", file=sys.stderr
                )
        found[str(file)] = functools.partial(_steered, manifest.spec, sides, instead or own)
    if unused:
        raise SluiceError(f"--slurm-group names {min(unused)}, and no Balancer has it. Correct it.")
    return found
