"""The manager's process.

It is the one place that knows every controller, and hands each the parts that come from a higher
layer. The controllers share one API client and one set of caches.
"""
