"""The program that each job runs. It gets its pod as data, and needs only the standard library.

It is the pod's kubelet: it prepares the `inputs` and `images`, starts each container in a
`sandbox`, follows its `lifecycle`, keeps its `network`, and gives kubectl `access`. So probes and
restarts go on while Kubernetes is out of reach.
"""
