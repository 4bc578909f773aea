"""A Slurm cluster that Sluice did not build, with the rules of a national centre."""
