"""The gRPC service beside Slurm, and the runner inside each job. It runs on Python 3.9.

It knows nothing of the Kubernetes API. The `server` gets a pod as data, writes it to a spool, and
submits a job that starts the `runner`. The runner appends the pod's state to a journal there, which
the server pushes to its clients.
"""
