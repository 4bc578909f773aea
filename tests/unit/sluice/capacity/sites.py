"""Small made-up sites."""

import numpy as np

import simulator as sim
from sluice import capacity

HOUR, DAY = 3600, 86400
SLURM, KUBERNETES = sim.Side.SLURM, sim.Side.KUBERNETES


def busy_jobs(seed=0, count=400, **columns):
    """They keep about nine CPUs busy."""
    random = np.random.default_rng(seed)
    submit, duration = np.sort(random.uniform(0, 2 * DAY, count)), random.exponential(HOUR, count)
    return sim.Workload.of(submit, duration, **{"side": SLURM, "cpu": 1000} | columns)


def nodes(*lines):
    return [node for line in lines for node in sim.read_nodes(line)]


def site(work, *lines):
    return capacity.Site.of(sim.Scenario(nodes(*lines), work))


def waits(work, *lines, **more):
    return sim.simulate(sim.Scenario(nodes(*lines), work, **more)).waits
