"""The dashboard: a page that shows the pool and acts on it, as its visitor."""
