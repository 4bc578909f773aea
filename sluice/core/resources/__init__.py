"""The resource models. They are the one source of the CRDs in config/crd."""
