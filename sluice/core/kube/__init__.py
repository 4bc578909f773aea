"""A thin Kubernetes client that works on raw JSON."""
