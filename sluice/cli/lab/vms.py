"""`sluice lab vms`."""

from typing import Annotated

import typer


def vms(
    remove: Annotated[bool, typer.Option("--remove", help="Take them away again.")] = False,
) -> None:
    """Give the lab hypervisors, and a Site that makes virtual machines on them."""
    from sluice.lab import vms

    if remove:
        vms.remove()
        print("The hypervisors are gone.")
    else:
        vms.add()
        print(f"The Site `{vms.SITE}` is ready. Try `sluice lab kubectl get sites`.")
