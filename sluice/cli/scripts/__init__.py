"""`sluice convert` and `sluice sbatch`, which take what sbatch takes."""
