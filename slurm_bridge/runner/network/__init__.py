"""A pod's place in its cluster's network, with no root and no program but Python.

The runner's `handle` forks the `service`, which makes the pod's network `namespace`. A seccomp
filter stops each container's `connect`, and `calls` answers it by `swapping` the program's socket
for one of the node's. So the kernel carries the data, and Python only opens the way.

For an address of the cluster, `dialing` asks the virtual kubelet's directory in a `session`, and
gets a ticket. It shows that on a new TCP connection, one of the `lines`, to the other pod's service
or to the gateway of a real node. That end does the `answering`, and the `relaying` to the pod.

UDP reaches `datagrams` through a `tun` device, or through `stand_ins` on the node's network.
There, a `guard` also keeps out the callers that an ingress policy does not allow.
"""
