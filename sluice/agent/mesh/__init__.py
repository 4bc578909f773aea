"""Keeps one host's WireGuard tunnels.

Joining stores the plan and a copy of the agent on the host. Two units run that copy to bring the
tunnels back after a crash or a reboot, and cleaning runs it to remove them.
"""
