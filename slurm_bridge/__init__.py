"""The gRPC service beside Slurm, and the runner inside each job. It runs on Python 3.9."""
