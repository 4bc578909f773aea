"""Needs PyTorch. `hack/test-training` installs it and runs this."""

import json

from tests.unit.simulator.commands import CONTINUUM, sluice_sim


def train(model, episodes):
    sluice_sim("train", CONTINUUM, "--model", model, "--set", f"training_episodes={episodes}")
    return model


def test_a_short_training_beats_random_and_round_robin_on_other_seeds(tmp_path):
    model = train(tmp_path / "m.safetensors", 60)
    found = json.loads(sluice_sim("infer", CONTINUUM, "--model", model, "--seeds", 5, "-o", "json"))
    rewards = {v["settings"]["scheduler_type"]: v["mean"]["mean_reward"] for v in found["variants"]}
    assert rewards[str(model)] > max(rewards["random"], rewards["round-robin"]) + 0.03


def test_the_same_seed_and_episodes_give_the_same_model(tmp_path):
    first, second = (train(tmp_path / f"{name}.safetensors", 3) for name in "ab")
    assert first.read_bytes() == second.read_bytes()
