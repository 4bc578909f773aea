"""Environments for reinforcement learning, and a scheduler whose nodes learn to bid for pods."""
