"""What the virtual kubelet knows of the cluster's network, and tells each pod of it.

`addresses` gives pods theirs, and finds the pods at one. `services` and `policies` read Services
and NetworkPolicies as kube-proxy and a CNI do. `plans` puts a pod's part into its workload.
"""
