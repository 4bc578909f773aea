"""`sluice sites`."""


def sites() -> None:
    """Show each Site's quota and use, and the total."""
