"""Reads settings, traces and nodes, and generates synthetic ones."""
