"""The Cluster API providers, and the Hosts under them.

`infrastructure` claims one of the `hosts` for a Machine, and applies its cloud-config. `bootstrap`
writes the cloud-config for Slurm, and `controlplane` runs the cluster. Cloud-config is the only
seam between them, so each also works with other people's providers.
"""
