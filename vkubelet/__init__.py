"""Virtual Nodes for Slurm, and the pods that run on them as jobs.

`bridges` keeps a connection to each Slurm cluster, whose partitions become `nodes`. A pod that is
bound to one goes through `translation` and `mapping` to the bridge, and `pods` writes what the
bridge reports back as its status. The `network`, its `directory` and each real node's `gateway`
join those pods to the cluster's others.
"""
