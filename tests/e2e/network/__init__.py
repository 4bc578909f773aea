"""The same pods and the same questions, on the real kubelet and on each kind of Slurm site."""
