"""`sluice lab vms`."""


def vms() -> None:
    """Give the lab hypervisors, and a Site that makes virtual machines on them."""
