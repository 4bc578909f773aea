"""Containers that the site's runtime starts, where the runner cannot join their namespaces.

The runtime runs `starter` in a copy of the image. The runner tells that what to run.
"""
