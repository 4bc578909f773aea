"""Downloads and builds what the lab runs, once for each version of its inputs."""
