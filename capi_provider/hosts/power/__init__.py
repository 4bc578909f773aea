"""Switches Hosts on and off, and reboots the unhealthy ones."""
