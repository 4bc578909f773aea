"""`sluice lab sites`."""


def sites() -> None:
    """Split the lab into two sites."""
