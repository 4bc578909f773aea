"""The resource models.

They are the one source of the CRDs in config/crd: a field's type becomes its schema, and its
docstring becomes what `kubectl explain` shows.
"""
