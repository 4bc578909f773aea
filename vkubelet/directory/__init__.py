"""Tells pods on Slurm, and the gateways of real nodes, where each new connection is to go.

`routing` decides from the cluster's Services, pods and NetworkPolicies. The `server` answers with
a ticket for the other end. Only where the two ends have no route to each other does it join their
`lines` itself, and then through the bridge. `datagrams` carries the pods' UDP into the cluster.
"""
