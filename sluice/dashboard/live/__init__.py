"""Keeps the tables that the page shows in step with the cluster."""
