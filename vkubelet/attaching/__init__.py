"""Slurm clusters that Sluice did not build, and reaches through an account on a login node."""
