"""Measures one machine. It runs on hosts, so it needs only Python 3.9's standard library."""
