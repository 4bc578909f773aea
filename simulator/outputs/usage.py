"""Each node over time: what is allocated, and a model of what its pods really use."""

import numpy as np

from simulator.inputs import keys, synthetic
from simulator.inputs.settings import Settings
from simulator.outputs import statistics, tables
from simulator.results import Result

_KEY = "simulation_node_utilization_interval"
_MAX_ROWS, _MAX_INSTANTS, _MAX_SAMPLES = 5_000_000, 200_000, 50_000_000
_NOISE, _HIGHEST_SPIKE = 0.3, 0.95


def table(result: Result, settings: Settings, seed: int) -> tables.Table:
    """Use is noise around task_intensity of the request, higher while warming up, and smoothed."""
    step, nodes, runs = settings[_KEY], len(result.nodes), result.runs
    count = int((result.end - result.start) / step) + 1
    samples = (result.run_ends - runs["start"]) @ runs["count"] / step
    if count * nodes > _MAX_ROWS or count > _MAX_INSTANTS or samples > _MAX_SAMPLES:
        raise settings.fault(_KEY, f"it gives {count:,} rows for each node. Make it longer.")
    resources, run = range(len(keys.RESOURCES)), result.shares["run"]
    held = np.array([result.held(r) for r in resources]).T
    dists = [settings[f"workload_pods_{name}_dist"] for name in keys.RESOURCES]
    usual, least, most = np.array(
        [(d.task_intensity, d.min_util, 1 + d.max_over_perc) for d in dists]
    ).T
    warm_up, spike, smoothing = (
        synthetic.draw(settings, seed, f"workload_{name}", len(runs))[run, None]
        for name in ("warm_up_duration", "warm_up_spike_factor", "smoothing_alpha")
    )
    starts, ends, smoothing = runs["start"][run], runs["end"][run], np.minimum(smoothing, 1)
    times, random = result.start + step * np.arange(count), synthetic.stream(seed, "usage")
    used, level = np.zeros((count, nodes, len(dists))), np.full(held.shape, np.nan)
    live, known = np.zeros(0, int), 0
    for at, (time, begun) in enumerate(
        zip(times, starts.searchsorted(times, "right"), strict=True)
    ):
        live, known = np.concatenate([live, np.arange(known, begun)]), begun
        live = live[ends[live] > time]
        warming = time - starts[live, None] < warm_up[live]
        mean = np.where(warming, np.minimum(usual + spike[live], _HIGHEST_SPIKE), usual)
        sample = np.clip(random.normal(mean, _NOISE * mean), least, most)
        before = np.where(np.isnan(level[live]), sample, level[live])
        level[live] = smoothing[live] * before + (1 - smoothing[live]) * sample
        np.add.at(used[at], result.shares["node"][live], level[live] * held[live])
    allocated = statistics.allocation(result, resources, step, count)
    names = tables.words((node.name for node in result.nodes), np.tile(np.arange(nodes), count))
    columns = {"time_s": np.repeat(times, nodes), "node": names}
    for resource in resources:
        columns[f"allocated_{tables.UNITS[resource]}"] = allocated[resource].T.ravel()
        columns[f"used_{tables.UNITS[resource]}"] = used[:, :, resource].ravel().round(3)
    return columns
