"""The balancer in the simulator, and the simulator in the balancer. See docs/planning.md."""
