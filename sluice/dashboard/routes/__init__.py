"""What the page can ask for. Each request reaches the cluster as its visitor."""
