"""A site's own Slurm: its priorities, limits, preemption, and its two schedulers."""
