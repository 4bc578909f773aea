"""The `sluice lab` commands."""
