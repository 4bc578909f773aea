"""All but training, which needs PyTorch: `hack/test-training` runs that."""

import pickle

import gymnasium.utils.env_checker
import numpy as np
import pettingzoo.test
import pytest

import simulator as sim
from simulator.bidding import scheduler
from simulator.learning import environments, rewards
from sluice.core.errors import SluiceError
from tests.unit.simulator.commands import CONTINUUM

SETTINGS = sim.Settings.read([CONTINUUM]).updated({"workload_tasks": 8})


def test_gymnasium_accepts_its_environment():
    gymnasium.utils.env_checker.check_env(
        gymnasium.make("sluice/Placement-v0", settings=SETTINGS).unwrapped
    )


def test_pettingzoo_accepts_its_environment():
    pettingzoo.test.parallel_api_test(environments.BiddingEnv(SETTINGS), num_cycles=100)
    pettingzoo.test.parallel_seed_test(lambda: environments.BiddingEnv(SETTINGS), num_cycles=20)


def test_an_episode_places_every_pod_and_rewards_only_nodes_that_fit():
    env, over, steps = environments.PlacementEnv(SETTINGS), False, 0
    _, info = env.reset(seed=1)
    while not over:
        fits = info["action_mask"][-1]
        _, reward, over, _, info = env.step(env.action_space.n - 1)
        assert (reward > 0) == fits
        steps += 1
    assert info["summary"]["completed"] == steps


@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        ({"Cluster_LB_reward": 1}, 0.8125),
        ({"Node_LB_reward": 1}, 0.875),
        ({"Coop_LB_reward": 1}, 1.6875),
        ({"Indiv_LB_reward": 1}, [2.5625, 1.8125]),
        ({"Fragmentation_reward": 1}, 5 / 6),
        ({"Bandwidth_reward": 1}, 0.982014),
        ({"CostEfficiencyReward": 2, "Node_LB_reward": 1}, 1.875),
    ],
)
def test_rewards(mix, expected):
    used = np.array([[0.5, 0], [0.25, 0], [0, 0], [0.5, 0]])
    placement = rewards.Placement(used, 0, np.arange(2), True, np.array([0.5, 1]))
    assert rewards.for_each_node(mix, placement) == pytest.approx(expected)


def test_a_saved_model_places_pods(tmp_path):
    # The higher bid goes with a share of the cluster's CPU above one half.
    layers = [([[0, 1, 0]], [0]), ([[1]], [0]), ([[0], [1]], [0.01, 0])]
    model = scheduler.Bidders(["cpu"], [(np.float32(w), np.float32(b)) for w, b in layers])
    (path := tmp_path / "m.safetensors").write_bytes(model.to_bytes())
    nodes = [sim.Node("a", 1000), sim.Node("b", 8000), sim.Node("c", 1000)]
    scenario = sim.Scenario(nodes, sim.Workload.of(range(5), 9, cpu=500), sim.Policy(path))
    assert sim.simulate(scenario).shares["node"].tolist() == [1] * 5
    for content in (
        pickle.dumps(model),
        scheduler.Bidders(["cpu", "mem"], model.layers).to_bytes(),
    ):
        path.write_bytes(content)
        with pytest.raises(SluiceError, match="it is not a model"):
            sim.simulate(scenario)
