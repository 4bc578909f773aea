"""The ways to talk to Slurm: its commands, pyslurm and slurmrestd."""
