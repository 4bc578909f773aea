"""Runs on a host, as root, to bootstrap and clean it. Standard library only, Python 3.9.

Ansible costs about a second for each task, so one task hands a whole job to this program.
"""

# What must be sent along with any part of this package.
NEEDS = ("slurm_bridge.protocol.wellknown",)
