import numpy as np
import pytest

import simulator as sim
from simulator import model
from sluice.core.errors import SluiceError


def test_texts_follow_their_jobs_through_sorting_and_joining():
    one = sim.Workload.of([5, 0], 1, user=["bo", "al"], qos="high")
    two = sim.Workload.of([1, 9], 1, user=model.Coded([1, 0], ["bo", "cy"]))
    both = one.beside(two)
    assert both.text("user").tolist() == ["al", "cy", "bo", "bo"]
    assert both.text("qos").tolist() == ["high", "", "high", ""]
    assert np.isnan(both.jobs["recorded_wait"]).all()
    with pytest.raises(SluiceError, match="index of one of its texts"):
        sim.Workload.of([0], 1, user=model.Coded([2], ["bo"]))


def test_a_total_gives_the_mean_as_the_need_of_each_node():
    work = sim.Workload.of([0, 0], 1, side=sim.Side.SLURM, tasks=[1, 2], total_gpus=3)
    assert work.needs[:, model.GPUS].tolist() == [3, 1]
    assert work.jobs["total_gpus"].tolist() == [0, 3]
    assert work.total(model.GPUS).tolist() == [3, 3]
