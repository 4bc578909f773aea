"""`sluice attach`."""
