"""Machines lent to people."""
