"""The gateway, which joins one real node to the pods on Slurm. It needs only the standard library.

The node routes their addresses into the gateway's network namespace, where `arrivals` holds each
connection until its pod has taken it. In the other direction, the gateway connects to the node's
pods from the caller's own address. No such address ever leaves the node, so no CNI need carry it.
"""
