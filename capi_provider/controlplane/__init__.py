"""The Slurm bootstrap and control-plane providers. They work over any infrastructure provider."""
