"""Virtual Nodes for Slurm, and the pods that run on them as jobs."""
