"""One workload under several policies: the figures, and the lines of the charts."""

import collections

import numpy as np

import simulator as sim
from simulator import model, studies
from simulator.clusters import snapshots
from simulator.inputs import text
from simulator.outputs import statistics, tables, wording
from sluice.core.errors import SluiceError
from sluice.core.kube.credentials import Credentials
from sluice.core.resources.kinds import Json
from sluice.dashboard.simulating import tasks

MAX_UNPACKED_BYTES = 128 << 20
_SEEDS, _POINTS = 3, 60


def rehearse() -> None:
    """Loads the compiled engine, or compiles it."""
    tiny = {"cluster_files": ["count=1,cpu=64"], "workload_tasks": 1}
    sim.summarise(sim.simulate(sim.build(sim.Settings().updated(tiny))))


def compare(task: tasks.Comparison, credentials: Credentials, namespace: str) -> Json:
    try:
        settings = _settings(task, credentials, namespace)
        seeds = _SEEDS if settings["workload_tasks"] else 1
        policies = list(dict.fromkeys(task.question.policies))
        trials = studies.plan(settings, {"scheduler_type": policies}, seeds)
        summaries, lines, sides = [], [], set()
        for number, trial in enumerate(trials):
            summaries.append(sim.summarise(result := trial.result()))
            if number % seeds == 0:
                lines.append(_lines(result))
                sides = set(result.workload.jobs["side"].tolist())
    except SluiceError as error:
        error.args = (str(error).replace(str(task.trace), task.question.file),)
        raise
    variants = studies.aggregate(trials, summaries)
    figures = [
        {"name": name, "label": label, "cells": cells}
        | {"mean": [variant["mean"].get(name, 0) for variant in variants]}
        for name, (label, cells) in wording.rows(variants).items()
    ]
    notes = [
        f"{policy} is for {side}, and this workload has nothing for that side."
        for side, offered in tasks.POLICIES.items()
        for policy in policies
        if policy in offered and sim.Side[side.upper()] not in sides
    ]
    notes += [f"{n:,} left out: {why}." for why, n in summaries[0]["skipped_because"].items()]
    return {
        "policies": policies,
        "seeds": seeds,
        "figures": figures,
        "lines": lines,
        "notes": notes,
    }


def _settings(task: tasks.Comparison, credentials: Credentials, namespace: str) -> sim.Settings:
    question, pool = task.question, []
    if question.workload == tasks.LIVE:
        taken = snapshots.take(credentials, namespace)
        if not len(taken["jobs"]["submit"]):
            raise SluiceError("No work runs or waits in the pool now. Pick another workload.")
        for name, rows in taken.items():
            tables.write(rows, task.folder / f"{name}.csv")
        trace, pool = task.folder / "jobs.csv", [str(task.folder / "nodes.csv")]
    elif question.workload == tasks.UPLOAD:
        trace = task.trace
        collections.deque(text.blocks(trace, MAX_UNPACKED_BYTES), maxlen=0)
        if nodes := question.nodes:
            size = f"cpu={nodes.cpus},memory={nodes.memory_gib}Gi,gpus={nodes.gpus}"
            pool = [f"count={nodes.count},{size}"]
        elif not sim.read_trace(trace)[1]:
            raise SluiceError(f"{question.file} names no machine. Give the hosts to run it on.")
    else:
        return sim.Settings.read([task.examples / f"{question.workload}.yaml"])
    return sim.Settings().updated({"workload_traces": [str(trace)], "cluster_files": pool})


def _lines(result: sim.Result) -> Json:
    span = result.end - result.start or 1.0
    # Each point is a mean of several instants, or a long trace would look like noise.
    each = max(min(32, 2**21 // (_POINTS * len(result.nodes))), 1)
    cpu = statistics.allocation(result, [model.CPU], span / _POINTS / each, _POINTS * each)[0]
    share = cpu.sum(axis=0) / model.capacities(result.nodes)[model.CPU].sum()
    return {
        "seconds": span,
        "cpu": share.reshape(_POINTS, each).mean(axis=1).round(4).tolist(),
        "waits": np.quantile(result.waits, np.linspace(0, 1, 101)).round(1).tolist(),
    }
