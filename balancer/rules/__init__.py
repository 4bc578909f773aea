"""Admins' CLIPS rules, which turn a snapshot into proposals. `engine` is the way in."""
