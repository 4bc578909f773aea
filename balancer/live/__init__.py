"""Sees the real pool, and carries decisions out on it."""
