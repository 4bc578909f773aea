"""A real API server and the real controllers, with simulated hosts and a simulated Slurm."""
