"""Keeps a controller's Slurm configuration and daemons as the manager asks.

`configuring` installs each new configuration on trial, and puts the last good one back if Slurm
rejects it. The other modules each look after one file or daemon for it.
"""
