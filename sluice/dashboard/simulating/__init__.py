"""Predictions and comparisons, each in a process of its own."""
