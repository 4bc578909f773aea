"""One step places one pod: by one agent in Gymnasium, and by the nodes' bids in PettingZoo."""

from typing import Any, ClassVar

import numpy as np

from simulator.bidding import features
from simulator.inputs.settings import Settings
from simulator.learning import episodes
from simulator.model import Array
from simulator.outputs.statistics import summarise
from sluice.core import extras
from sluice.core.errors import SluiceError

extras.require("learn", "gymnasium", "pettingzoo", "safetensors")

import gymnasium
import pettingzoo

from simulator.bidding import scheduler

_SEEDS = 2**31
Info = dict[str, Any]


def _begin(settings: Settings, random: np.random.Generator) -> episodes.Episode:
    episode = episodes.Episode(episodes.scenario(settings, int(random.integers(_SEEDS))), settings)
    if episode.pod is None:
        raise SluiceError("No pod of this workload fits any node, so there is nothing to decide.")
    return episode


def _unfinished(episode: episodes.Episode | None) -> episodes.Episode:
    if episode is None or episode.pod is None:
        raise gymnasium.error.ResetNeeded("Call reset() before step(), and after the last one.")
    return episode


def _ending(episode: episodes.Episode) -> Info:
    return {"summary": summarise(episode.simulation.result())} if episode.pod is None else {}


class PlacementEnv(gymnasium.Env[Array, Any]):
    """The action is a node. One that does not fit earns nothing, and a random one takes the pod."""

    def __init__(self, settings: Settings) -> None:
        count = len(episodes.scenario(settings, 0).nodes)
        shape = (count, features.size(settings["scheduler_daro_features"]) + 1)
        self.observation_space = gymnasium.spaces.Box(0, 1, shape, np.float32)
        self.action_space = gymnasium.spaces.Discrete(count)
        self._settings = settings
        self._episode: episodes.Episode | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self._episode = _begin(self._settings, self.np_random)
        return self._view(self._episode)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        episode = _unfinished(self._episode)
        if not self.action_space.contains(action):
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}.")
        feasible = episode.feasible()
        node = int(action if feasible[action] else self.np_random.choice(np.flatnonzero(feasible)))
        reward = float(episode.place(node)[node] * feasible[action])
        observation, info = self._view(episode)
        return observation, reward, episode.pod is None, False, info | _ending(episode)

    def _view(self, episode: episodes.Episode) -> tuple[Array, Info]:
        """The last column says whether the pod fits."""
        mask = episode.feasible().astype(np.int8)
        return np.column_stack([episode.observe(), mask]), {"action_mask": mask}


class BiddingEnv(pettingzoo.ParallelEnv):  # type: ignore[misc]
    """Each node is an agent. Only those that the pod fits have their bids counted, and rewarded."""

    metadata: ClassVar[Info] = {"name": "sluice_bidding_v0", "render_modes": []}
    render_mode = None

    def __init__(self, settings: Settings) -> None:
        self.possible_agents = [node.name for node in episodes.scenario(settings, 0).nodes]
        self.agents: list[str] = []
        width, bids = features.size(settings["scheduler_daro_features"]), "scheduler_daro_num_bids"
        spaces, agents = gymnasium.spaces, self.possible_agents
        self.observation_spaces = {a: spaces.Box(0, 1, (width,), np.float32) for a in agents}
        self.action_spaces: dict[str, Any] = {a: spaces.Discrete(settings[bids]) for a in agents}
        self.state_space = spaces.Box(0, 1, (len(agents) * width,), np.float32)
        self._settings, self._random = settings, np.random.default_rng()
        self._episode: episodes.Episode | None = None

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def state(self) -> Array:
        return (self._episode or _unfinished(None)).observe().ravel()

    def reset(self, seed: int | None = None, options: Info | None = None) -> tuple[Info, Info]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._episode, self.agents = _begin(self._settings, self._random), [*self.possible_agents]
        return self._each(self._episode.observe()), self._infos(self._episode)

    def step(self, actions: dict[str, int]) -> tuple[Info, Info, Info, Info, Info]:
        episode, agents = _unfinished(self._episode), self.possible_agents
        feasible, bids = episode.feasible(), np.array([actions.get(a, 0) for a in agents])
        if not ((bids >= 0) & (bids < self._settings["scheduler_daro_num_bids"])).all():
            raise gymnasium.error.InvalidAction("Each bid must be in its agent's action space.")
        rewards = episode.place(scheduler.winner(bids, feasible, self._random)) * feasible
        over = episode.pod is None
        self.agents = [] if over else self.agents
        ends = dict.fromkeys(agents, over), dict.fromkeys(agents, False)
        return (
            self._each(episode.observe()),
            self._each(rewards.tolist()),
            *ends,
            self._infos(episode),
        )

    def _each(self, values: Any) -> Info:
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self, episode: episodes.Episode) -> Info:
        ending = _ending(episode)
        return self._each({"feasible": fits} | ending for fits in episode.feasible().tolist())


gymnasium.register("sluice/Placement-v0", f"{__name__}:PlacementEnv")
