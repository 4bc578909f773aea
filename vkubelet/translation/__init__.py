"""Turns a pod, and what it refers to, into the data that its runner needs."""
