"""Exec, attach and port-forward: channels in a tunnel, which reaches a socket on the node."""
