"""The drivers that make machines. They know nothing of the Kubernetes API."""
