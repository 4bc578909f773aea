"""Runs mixed load and moves under faults, and checks the promises afterwards."""
