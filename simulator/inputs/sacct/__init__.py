"""Reads what Slurm's sacct prints, in any of its forms, as one history of jobs."""
