"""Real programs, as their makers ship them, in a namespace that is labelled for Slurm."""
