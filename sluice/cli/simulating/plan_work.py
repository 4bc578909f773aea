"""What `sluice plan` does."""

import dataclasses
import math
import os
import pathlib
from typing import NamedTuple

from balancer import saving
from balancer.live.observing import Observation
from balancer.model import Snapshot
from balancer.simulating import additions, candidates, looking, manifests, placing, planning
from simulator.inputs import values
from sluice.cli import options, sbatch, tables
from sluice.cli.simulating import balancing, plan_output
from sluice.core.errors import SluiceError
from sluice.core.resources.pods import PodPolicy

_MOST_WHAT_IFS = 8
_SIZES_ONLY = "A snapshot has no labels, taints, features or partitions, so only sizes are matched."


class Source(NamedTuple):
    balancer: str | None
    snapshot: pathlib.Path | None
    rules: pathlib.Path | None
    namespace: str
    kubeconfig: pathlib.Path | None


class Question(NamedTuple):
    add: list[str]
    place: pathlib.Path | None
    horizon: str | None
    runtime: str | None
    energy_price: float


class _Pool(NamedTuple):
    seen: Observation | Snapshot
    rules: balancing.RuleText | None = None
    veto: bool = True
    acting: bool = True
    pod_policy: PodPolicy | None = None
    notes: tuple[str, ...] = ()


def answer(source: Source, question: Question, output: tables.Format) -> bool:
    """False if some work that was to be placed would never start."""
    what_ifs = list(map(additions.parse, question.add))
    horizon, runtime = _time("--horizon", question.horizon), _time("--runtime", question.runtime)
    if not 0 <= question.energy_price <= 1e9:
        raise SluiceError("--energy-price must be a number from 0, such as 0.25.")
    if len(what_ifs) > _MOST_WHAT_IFS:
        raise SluiceError(f"A plan takes up to {_MOST_WHAT_IFS} what-ifs. Pass fewer --add.")
    if question.place and (what_ifs or horizon):
        raise SluiceError("--place goes with neither --add nor --horizon. Ask for one at a time.")
    pool = _saved(source, source.snapshot) if source.snapshot else _live(source)
    snapshot = pool.seen if isinstance(pool.seen, Snapshot) else pool.seen.snapshot
    with balancing.loaded(balancing.rules_in(source.rules) or pool.rules) as propose:
        terms = planning.Terms(propose, pool.veto, runtime or math.inf, question.energy_price)
        if not question.place:
            plan = planning.plan(snapshot, terms, what_ifs, horizon)
            plan = dataclasses.replace(plan, assumptions=[*plan.assumptions, *pool.notes])
            plan_output.print_plan(plan, output)
            return True
        with sbatch.reading(question.place, manifests.MAX_BYTES) as data:
            found = candidates.read(data, source.namespace, pool.seen, pool.pod_policy)
        fixed, balanced = (placing.place(snapshot, found, terms, balanced=b) for b in (False, True))
    notes = [*terms.assumptions(), *pool.notes, *[_SIZES_ONLY] * bool(source.snapshot)]
    plan_output.print_placements(fixed, balanced, pool.acting, notes, output)
    return not any(item.why_not for item in (balanced if pool.acting else fixed))


def _time(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        seconds = values.seconds(text.strip())
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= planning.LONGEST_HORIZON:
        raise SluiceError(f"{flag} takes a time from 1s to 31d, such as 90m or 12h, not {text!r}.")
    return seconds


def _is_file(balancer: str) -> bool:
    named = "/" in balancer or balancer.lower().endswith((".yaml", ".yml", ".json"))
    return named or balancer == "-" or os.path.isfile(balancer)  # noqa: PTH113


def _saved(source: Source, file: pathlib.Path) -> _Pool:
    snapshot = saving.read(file)
    if not source.balancer:
        note = "A snapshot has no rules. Pass --balancer or --rules."
        return _Pool(snapshot, notes=() if source.rules else (note,))
    manifest, rules = balancing.balancer_in(pathlib.Path(source.balancer))
    return _Pool(manifests.imposed(manifest.spec, snapshot), rules, manifest.spec.simulate)


def _live(source: Source) -> _Pool:
    manifest, rules = None, None
    if source.balancer and _is_file(source.balancer):
        manifest, rules = balancing.balancer_in(pathlib.Path(source.balancer))
    wanted = manifest.spec if manifest else source.balancer
    look = options.with_api(
        source.kubeconfig, lambda api: looking.look(api, source.namespace, wanted), reach_hosts=True
    )
    if look.spec.rules and not rules:
        rules = balancing.RuleText("The Balancer's rules", look.spec.rules)
    acting = look.acting or manifest is not None
    return _Pool(
        look.observation, rules, look.spec.simulate, acting, look.pod_policy, tuple(look.notes)
    )
