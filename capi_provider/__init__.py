"""The Host inventory, and the infrastructure, bootstrap and control-plane providers."""
