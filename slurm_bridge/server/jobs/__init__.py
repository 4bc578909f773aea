"""Runs each pod as exactly one job.

`pods` and `groups` save a record before each sbatch, and search for the job by name when the answer
is lost. `following` compares the records with Slurm's list and the runners' journals, and
`conclusions` decides what a job's end means. They all change a record by its `lifecycle`'s events.
"""
