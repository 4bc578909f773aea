"""QMIX (Rashid et al., 2018): the team's value rises with each agent's own value of its bid."""

import copy
import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from simulator.bidding import features
from simulator.bidding.scheduler import Bidders
from simulator.inputs.settings import Settings
from simulator.model import Array

_MAX_GRADIENT, _AVERAGING = 10.0, 0.002


class Batch(NamedTuple):
    observations: Array
    feasible: Array
    bids: Array
    rewards: Array
    next_observations: Array
    next_feasible: Array


class _Team(nn.Module):  # type: ignore[misc]
    """The mixer's weights come from each agent's view and their mean, so any number can play."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width = features.size(settings["scheduler_daro_features"])
        hidden, mixed, hyper, bids = (
            settings[f"scheduler_daro_{name}"]
            for name in ("hidden_dims", "Mixing_embed_dim", "Hypernet_embed", "num_bids")
        )
        deep = [hyper] * (settings["scheduler_daro_Hypernet_layers"] - 1)
        self.agent = _perceptron(width, hidden, hidden, bids)
        self.inner = _perceptron(2 * width, *deep, mixed)
        self.outer = _perceptron(width, *deep, 2 * mixed + 1)

    def mix(self, values: Tensor, views: Tensor, feasible: Tensor) -> Tensor:
        mask = feasible.unsqueeze(2)
        state = (views * mask).sum(1) / mask.sum(1).clamp(min=1)
        weights = self.inner(torch.cat([views, state.unsqueeze(1).expand_as(views)], 2)).abs()
        bias, outer, base = self.outer(state).split(weights.shape[2], dim=1)
        hidden = nn.functional.elu((values.unsqueeze(2) * mask * weights).sum(1) + bias)
        return (hidden * outer.abs()).sum(1) + base.squeeze(1)


def _perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class Learner:
    def __init__(self, settings: Settings, seed: int) -> None:
        torch.manual_seed(seed)
        torch.set_num_threads(1)  # The networks are too small to gain from more.
        self._settings, self._team, self._updates = settings, _Team(settings), 0
        self._target = copy.deepcopy(self._team).requires_grad_(False)
        # Bids are chosen by small differences, which an average of recent weights keeps steadier.
        self._average = copy.deepcopy(self._team.agent).requires_grad_(False)
        rate = settings["scheduler_daro_LearningRate"]
        self._optimiser = torch.optim.Adam(self._team.parameters(), rate, fused=True)

    def bidders(self, *, averaged: bool = False) -> Bidders:
        agent = self._average if averaged else self._team.agent
        arrays = [tensor.detach().numpy().copy() for tensor in agent.parameters()]
        layers = list(zip(arrays[::2], arrays[1::2], strict=True))
        return Bidders(self._settings["scheduler_daro_features"], layers)

    def update(self, batch: Batch) -> None:
        seen, feasible, bids, wanted, seen_next, feasible_next = map(torch.from_numpy, batch)
        seen, seen_next, settings = 2 * seen - 1, 2 * seen_next - 1, self._settings
        if discount := settings["scheduler_daro_GAMMA"]:
            with torch.no_grad():
                values = self._target.agent(seen_next)
                judged = (
                    self._team.agent(seen_next) if settings["scheduler_daro_DoubleQ"] else values
                )
                best = values.gather(2, judged.argmax(2, keepdim=True)).squeeze(2)
                future = self._target.mix(best, seen_next, feasible_next) * feasible_next.any(1)
                wanted = wanted + discount * future
        own = self._team.agent(seen).gather(2, bids.long().unsqueeze(2)).squeeze(2)
        self._optimiser.zero_grad()
        nn.functional.smooth_l1_loss(self._team.mix(own, seen, feasible), wanted).backward()
        nn.utils.clip_grad_norm_(self._team.parameters(), _MAX_GRADIENT)
        self._optimiser.step()
        self._updates += 1
        for mean, new in zip(
            self._average.parameters(), self._team.agent.parameters(), strict=True
        ):
            mean.lerp_(new.detach(), max(_AVERAGING, 1 / self._updates))
        if self._updates % settings["scheduler_daro_Update_target_every"] == 0:
            self._target.load_state_dict(self._team.state_dict())
