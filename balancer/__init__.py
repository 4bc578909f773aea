"""Decides which hosts move, power on or power off.

The decision is a pure function from a snapshot to actions with reasons. The controller takes its
snapshots from the `live` pool, and `simulating` takes them from the simulator, so both decide
alike. An admin's `rules` only add proposals to a snapshot.
"""
