"""Finds out what a site allows an account, and keeps jobs within that."""
