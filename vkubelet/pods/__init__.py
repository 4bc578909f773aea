"""Runs the pods on virtual Nodes as Slurm jobs.

The `reconciler` takes one pod a step further. Each step returns one of the `outcomes`, which says
what to show and when to look again. Other queues work beside it: `gathering` submits the pods that
go together, `revisions` keeps workloads current, `publishing` writes events, and `orphans` and
`leftovers` cancel jobs. What they remember of a pod is in its one record in `memories`, which is
released when the pod ends. Nothing is stored, as a restart can work it all out again.
"""
