"""The balancer in the simulator, from a log or from the live pool. See docs/planning.md."""
