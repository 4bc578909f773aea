"""The bootstrap provider for Slurm.

A SlurmConfig becomes a Secret of cloud-config, once. That holds the cluster's keys and a program
that sets the machine up. slurm.conf is written here too, but travels through the bridge, so that a
change to it replaces no machine.
"""
