"""Profiles Hosts over SSH, and carries each profile to its Node."""
