"""Trains the bidders on drawn episodes, and keeps those that do best on others."""

import dataclasses
import itertools
import time
from collections.abc import Callable

import numpy as np

from simulator.bidding import features, scheduler
from simulator.inputs.settings import Settings
from simulator.learning import episodes, qmix
from simulator.model import Array
from sluice.core.errors import SluiceError

# Far from the small seeds that people evaluate with.
_TRAINING_SEEDS, _VALIDATION_SEEDS = 2**40, 2**39
_VALIDATIONS, _VALIDATION_EPISODES = 20, 8
_STEPS_PER_UPDATE, _EXPLORING_PART, _MAX_BUFFER_BYTES = 8, 0.3, 2**31


@dataclasses.dataclass
class Outcome:
    bidders: scheduler.Bidders
    validation_reward: float = -np.inf
    episodes: int = 0
    steps: int = 0
    cpu_seconds: float = 0.0


class _Replay:
    """A ring of steps. An episode's last is followed by one in which no node can bid."""

    def __init__(self, size: int, agents: int, width: int) -> None:
        if size * agents * width * 4 > _MAX_BUFFER_BYTES:
            raise SluiceError(
                "The replay buffer would pass 2 GiB. Use a smaller one, or fewer nodes."
            )
        self._seen = np.zeros((size + 1, agents, width), np.float32)
        self._feasible = np.zeros((size + 1, agents), bool)
        self._bids, self._rewards = np.zeros((size + 1, agents), np.int16), np.zeros(size + 1, "f4")
        self._count, self._squares = 0, 0.0

    def add(self, seen: Array, feasible: Array, bids: Array, reward: float) -> None:
        at, agents = self._count % len(self._rewards), len(bids)
        self._feasible[at] = False
        self._seen[at, :agents], self._feasible[at, :agents] = seen, feasible
        self._bids[at, :agents], self._rewards[at] = bids, reward
        self._count, self._squares = self._count + 1, self._squares + reward**2

    def sample(self, count: int, random: np.random.Generator) -> qmix.Batch:
        size = len(self._rewards)
        at = random.integers(max(self._count - size, 0), self._count - 1, count) % size
        then, scale = (at + 1) % size, (self._squares / self._count) ** 0.5 or 1.0
        now = self._seen[at], self._feasible[at], self._bids[at], self._rewards[at] / scale
        return qmix.Batch(*now, self._seen[then], self._feasible[then])


def train(settings: Settings, seconds: float, on_progress: Callable[[float], None]) -> Outcome:
    """Until `seconds` of CPU time are spent, or training_episodes are over."""
    began, seed = time.process_time(), settings["simulation_seed"] or 0
    learner, random = qmix.Learner(settings, seed), np.random.default_rng(seed)
    most = {key: high for key, (_, high) in episodes.ranges(settings).items()}
    agents = len(episodes.scenario(settings.updated(most), 0).nodes)
    width = features.size(settings["scheduler_daro_features"])
    replay = _Replay(settings["scheduler_daro_Replay_buffer_size"], agents, width)
    outcome, validated, limit = Outcome(learner.bidders()), 0, settings["training_episodes"]
    first = _TRAINING_SEEDS + int(random.integers(_TRAINING_SEEDS))
    for number in itertools.count():
        outcome.episodes, outcome.cpu_seconds = number, time.process_time() - began
        # By episodes alone where they are limited, so that a seed gives the same model.
        done = number / limit if limit else outcome.cpu_seconds / seconds
        done = 1.0 if outcome.cpu_seconds >= seconds else done
        on_progress(done)
        if done * _VALIDATIONS >= validated + 1:
            validated, bidders = int(done * _VALIDATIONS), learner.bidders(averaged=True)
            if (reward := _validate(bidders, settings)) > outcome.validation_reward:
                outcome.bidders, outcome.validation_reward = bidders, reward
        if done >= 1:
            break
        epsilon = max(settings["scheduler_daro_Epsilon"], 1 - done / _EXPLORING_PART)
        episode = episodes.Episode(
            episodes.scenario(settings, first + number, varied=True), settings
        )
        bidders = learner.bidders()
        while episode.pod is not None and time.process_time() - began < seconds:
            _step(episode, bidders, epsilon, replay, random)
            outcome.steps += 1
            if outcome.steps % _STEPS_PER_UPDATE == 0:
                learner.update(replay.sample(settings["scheduler_daro_BatchSize"], random))
        replay.add(episode.observe(), np.zeros_like(episode.feasible()), episode.feasible(), 0.0)
    return outcome


def _step(
    episode: episodes.Episode,
    bidders: scheduler.Bidders,
    epsilon: float,
    replay: _Replay,
    random: np.random.Generator,
) -> None:
    seen, feasible = episode.observe(), episode.feasible()
    bids = bidders.bids(seen, epsilon, random)
    node = scheduler.winner(bids, feasible, random)
    # Most of a reward is the state that the pod found, which would drown the bids' part in it.
    baseline = episode.reward(int(feasible.argmax()), placed=False)[feasible].mean()
    replay.add(seen, feasible, bids, float(episode.place(node)[feasible].mean() - baseline))


def _validate(bidders: scheduler.Bidders, settings: Settings) -> float:
    rewards = []
    for seed in range(_VALIDATION_SEEDS, _VALIDATION_SEEDS + _VALIDATION_EPISODES):
        scenario = episodes.scenario(settings, seed, varied=True)
        episode = episodes.Episode(scenario, settings)
        choose = bidders.chooser(scenario.nodes, seed)
        while episode.pod is not None:
            node = choose(episode.simulation.engine, episode.pod)
            rewards.append(episode.place(node)[node])
    if not rewards:
        raise SluiceError("No pod of this workload fits any node, so there is nothing to learn.")
    return float(np.mean(rewards))
