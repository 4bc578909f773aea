"""Sluice at scale, on a real API server, with a simulated Slurm and simulated hosts."""
