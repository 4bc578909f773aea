"""All that runs on a host as root. Standard library only, Python 3.9.

The manager sends this package as a zip file with each request, and `main` has the table of actions.
A claim's records are on the host, so an action may be repeated, also by a later release. Work that
must outlast the login runs from a copy of the zip file, in a systemd unit.

`facts`, `cards` and `guest` are sent as single files, and `slurm_setup` travels in bootstrap data.
"""

# What must be sent along with any part of this package.
NEEDS = ("slurm_bridge.durable", "slurm_bridge.protocol.wellknown")
