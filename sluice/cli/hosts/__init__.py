"""The `sluice host` commands."""
