"""The gRPC server that runs beside slurmctld, or on a login node of an attached cluster.

`service` takes the calls, and `assembly` gives it its parts. `jobs` runs pods as jobs, over the
records in `state`. `nodes` and `configuration` manage a Slurm that Sluice built.
"""
