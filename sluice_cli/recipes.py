"""`sluice import`."""


def import_() -> None:
    """Turn the compute part of a RADL or TOSCA recipe into manifests."""
