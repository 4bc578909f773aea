"""A local lab of real parts: Kubernetes, Cluster API, and systemd hosts with SSH."""
