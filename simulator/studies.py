"""Runs variants of the settings over several seeds, on all cores."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import math
import multiprocessing
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from simulator import scenarios, simulation
from simulator.inputs.settings import Settings
from simulator.learning import episodes
from simulator.outputs.statistics import Summary, flatten, interval, summarise
from simulator.results import Result
from sluice.core.errors import SluiceError

MAX_RUNS = 100_000
# Gives a scenario its steering, for as long as it runs.
Steerer = Callable[[simulation.Scenario], contextlib.AbstractContextManager[simulation.Scenario]]


@dataclasses.dataclass(frozen=True)
class Trial:
    changes: Mapping[str, Any]
    settings: Settings
    seed: int
    steerer: Steerer = contextlib.nullcontext

    def result(self) -> Result:
        with self.steerer(scenarios.build(self.settings, self.seed)) as scenario:
            return simulation.simulate(scenario)

    def run(self) -> Summary:
        if not self.settings["scheduler_save_rewards"]:
            return summarise(self.result())
        with self.steerer(scenarios.build(self.settings, self.seed)) as scenario:
            result, rewards = episodes.rewarded(scenario, self.settings)
        return summarise(result) | episodes.mean_reward(rewards)


def plan(settings: Settings, axes: Mapping[str, Sequence[Any]], seeds: int = 1) -> list[Trial]:
    """Every combination of the axes' values. All get the same seeds, and so the same workloads."""
    if not 0 < (count := math.prod(map(len, axes.values())) * seeds) <= MAX_RUNS:
        raise SluiceError(f"That is {count:,} runs. A study has 1 to {MAX_RUNS:,}.")
    trials = []
    for values in itertools.product(*axes.values()):
        changes = dict(zip(axes, values, strict=True))
        changed = settings.updated(changes, "--vary")
        scenarios.policy(changed)  # So that a misspelt last one does not fail an hour in.
        first = changed["simulation_seed"] or 0
        trials += [Trial(changes, changed, first + offset) for offset in range(seeds)]
    return trials


def unchanged(variants: Sequence[Mapping[str, Any]]) -> list[str]:
    """A sentence for each varied setting whose values all gave the same figures."""
    said = []
    for key in variants[0]["settings"]:
        outcomes: dict[str, list[object]] = {}
        for variant in variants:
            others = {name: value for name, value in variant["settings"].items() if name != key}
            outcomes.setdefault(repr(others), []).append(variant["mean"])
        if all(
            len(means) > 1 and means.count(means[0]) == len(means) for means in outcomes.values()
        ):
            said.append(f"Every value of {key} gave the same figures.")
    return said


def steered(trials: Sequence[Trial], name: str, steerers: Mapping[str, Steerer]) -> list[Trial]:
    """The trials once for each steerer, as one more axis."""
    found = []
    for title, steerer in steerers.items():
        changes = {id(trial.changes): {**trial.changes, name: title} for trial in trials}
        found += [Trial(changes[id(t.changes)], t.settings, t.seed, steerer) for t in trials]
    return found


def run(
    trials: Sequence[Trial],
    workers: int | None = None,
    on_progress: Callable[[float], None] = lambda done: None,
) -> list[Summary]:
    workers = min(workers or len(os.sched_getaffinity(0)), len(trials) - 1)
    # The first runs here, so that the engine is compiled once and bad input is refused at once.
    summaries = []
    for trial in trials[: 1 if workers > 1 else None]:
        summaries.append(trial.run())
        on_progress(len(summaries) / len(trials))
    if workers <= 1:
        return summaries
    pool = concurrent.futures.ProcessPoolExecutor(
        workers, multiprocessing.get_context("forkserver")
    )
    try:
        for summary in pool.map(Trial.run, trials[1:]):
            summaries.append(summary)
            on_progress(len(summaries) / len(trials))
    except concurrent.futures.BrokenExecutor as error:
        raise SluiceError("A worker died, perhaps for lack of memory. Lower --workers.") from error
    finally:
        pool.shutdown(cancel_futures=True)
    return summaries


def aggregate(trials: Sequence[Trial], summaries: Sequence[Summary]) -> list[dict[str, Any]]:
    """For each variant, each figure's mean over the seeds, and half its 95% confidence interval."""
    variants = []
    pairs = zip(trials, summaries, strict=True)
    for _, group in itertools.groupby(pairs, key=lambda pair: id(pair[0].changes)):
        members = list(group)
        runs = [{"seed": trial.seed} | flatten(summary) for trial, summary in members]
        names = dict.fromkeys(name for figures in runs for name in figures if name != "seed")
        samples = {name: [figures.get(name, 0) for figures in runs] for name in names}
        variants.append(
            {
                "settings": dict(members[0][0].changes),
                "mean": {name: statistics.fmean(values) for name, values in samples.items()},
                "ci95": {name: interval(values) for name, values in samples.items()},
                "runs": runs,
                "never_ran": next((s["never_ran"] for _, s in members if s["never_ran"]), []),
                "skipped_because": members[0][1]["skipped_because"],
            }
        )
    return variants
