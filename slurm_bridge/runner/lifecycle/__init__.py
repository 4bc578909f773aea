"""Starts, probes and stops the containers as a kubelet would, and journals each change."""
