"""Makes a machine part of a Slurm cluster. It runs there as root, on Python 3.9 or later."""
