"""The kubelet port, which the API server and monitoring call."""
