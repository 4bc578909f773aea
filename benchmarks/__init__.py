"""Long measurements on the lab. Start it with hack/demo, then run one with `python -m`."""
