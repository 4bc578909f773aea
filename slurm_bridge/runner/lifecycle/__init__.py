"""Starts, probes, restarts and stops the containers as a kubelet would, and journals each change."""
