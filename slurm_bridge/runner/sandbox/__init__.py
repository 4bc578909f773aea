"""Where a container's processes run: in an image that Apptainer mounts, or on the node."""
