"""The dashboard: a page that shows the pool and acts on it, as its visitor.

The server watches the cluster with each visitor's own credentials. `live` turns the objects into
tables of rows, and the page gets those and then only their changes.
"""
