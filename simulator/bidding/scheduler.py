"""A trained scheduler. Each node that fits bids, with one shared network; the top bid wins."""

import dataclasses
import pathlib
from collections.abc import Sequence

import numpy as np
import safetensors
import safetensors.numpy

from simulator.bidding import features
from simulator.engine.driving import Chooser, Engine
from simulator.inputs import keys
from simulator.inputs.text import InputError
from simulator.model import Array, Node

FORMAT = "sluice-bidders/1"
_LAYERS, _MAX_BYTES = 3, 2**27


def winner(bids: Array, feasible: Array, random: np.random.Generator) -> int:
    """Ties are broken at random."""
    return int(np.argmax(np.where(feasible, bids + random.random(len(bids)), -1)))


@dataclasses.dataclass(frozen=True)
class Bidders:
    features: Sequence[str]
    layers: Sequence[tuple[Array, Array]]
    """Weights, by output and input, and biases."""

    def bids(self, observations: Array, epsilon: float, random: np.random.Generator) -> Array:
        values = observations
        for depth, (weights, biases) in enumerate(self.layers):
            values = (np.maximum(values, 0) if depth else 2 * values - 1) @ weights.T + biases
        bids: Array = values.argmax(axis=1)
        if epsilon:
            explore = random.random(len(bids)) < epsilon
            bids[explore] = random.integers(values.shape[1], size=explore.sum())
        return bids

    def chooser(self, nodes: Sequence[Node], seed: int, epsilon: float = 0.0) -> Chooser:
        observer, random = features.Observer(self.features, nodes), np.random.default_rng([seed, 3])

        def choose(engine: Engine, pod: int) -> int:
            candidates = engine.candidates()
            bids = self.bids(observer(engine, pod)[candidates], epsilon, random)
            return int(candidates[winner(bids, np.ones(len(bids), bool), random)])

        return choose

    def to_bytes(self) -> bytes:
        tensors: dict[str, Array] = {}
        for depth, (weights, biases) in enumerate(self.layers):
            tensors |= {f"{depth}.weight": weights, f"{depth}.bias": biases}
        return safetensors.numpy.save(tensors, {FORMAT: ",".join(self.features)})

    @classmethod
    def load(cls, path: pathlib.Path) -> "Bidders":
        remedy = (
            "Make one with `sluice sim train`. PyTorch's own files can run code, so none is read."
        )
        try:
            if not path.is_file() or path.stat().st_size > _MAX_BYTES:
                raise ValueError("it is missing, or over 128 MiB")
            with safetensors.safe_open(path, "numpy") as file:
                if FORMAT not in (metadata := file.metadata() or {}):
                    raise ValueError(f"its format is not {FORMAT}")
                names = metadata[FORMAT].split(",")
                parts = [(f"{depth}.weight", f"{depth}.bias") for depth in range(_LAYERS)]
                layers = [(file.get_tensor(one), file.get_tensor(two)) for one, two in parts]
            width = features.size(names) if set(names) <= set(keys.FEATURES) else -1
            for weights, biases in layers:
                sound = biases.ndim == 1 and len(biases) and weights.shape == (len(biases), width)
                if not (sound and np.isfinite(weights).all() and np.isfinite(biases).all()):
                    raise ValueError("its layers are damaged")
                width = len(biases)
        except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(path, None, None, f"it is not a model: {error}. {remedy}") from None
        return cls(names, layers)
