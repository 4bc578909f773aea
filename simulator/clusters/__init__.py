"""The parts that talk to Kubernetes: two back ends, snapshots, and sweeps as Jobs."""
