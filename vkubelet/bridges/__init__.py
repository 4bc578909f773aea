"""The connections to the bridges.

Each SlurmBridge has one link, by mutual TLS or through SSH. The bridge pushes its cluster and its
pods down the link, which keeps the latest of both for the rest of the virtual kubelet to read.
"""
