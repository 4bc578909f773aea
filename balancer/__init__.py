"""Decides which hosts move, power on or power off."""
