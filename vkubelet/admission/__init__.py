"""What the API server asks, and checks, before it admits a pod.

`opting` sends a labelled namespace's pods to Slurm. `people` and policies.yaml let a pod name its
account, for those who may use that.
"""
