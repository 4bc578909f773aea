"""Manages the nodes of a Slurm cluster that Sluice built.

`node_plans` decides what to do to each node, and `membership` does it. `recovery` undoes what a
crash of slurmctld leaves behind. `gauges` and `demand` tell a balancer what work waits.
"""
