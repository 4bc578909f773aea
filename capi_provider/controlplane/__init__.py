"""The control-plane provider for Slurm. It works over any infrastructure provider.

It keeps the controllers' Machines, and tells the bridge which configuration and nodes Slurm should
have. A hook holds each Machine that is being deleted until the bridge shows its node drained and
empty.
"""
