"""`sluice lab sites`."""

from typing import Annotated

import typer

from sluice.core.errors import SluiceError


def sites(
    far: Annotated[int, typer.Option(min=1, help="How many free hosts go to the far site.")] = 2,
    cut: Annotated[bool, typer.Option("--cut", help="Cut the link between the sites.")] = False,
    restore: Annotated[bool, typer.Option("--restore", help="Restore the link.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Make the lab one site again.")] = False,
) -> None:
    """Split the running lab into the sites `near` and `far`, with WireGuard between them."""
    from sluice.lab import lab, sites

    if cut + restore + undo > 1:
        raise SluiceError("Give only one of --cut, --restore and --undo.")
    lab.require_up()
    if undo:
        sites.undo()
        print("The lab has one site.")
    elif cut or restore:
        sites.set_link(up=restore)
        print(f"The link is {'up' if restore else 'cut'}.")
    else:
        sites.split(far)
        print(
            f"Site {sites.FAR} has {', '.join(sites.far_hosts())}, and site {sites.NEAR} the rest. "
            "To watch the link:\n"
            f"  ip netns exec {sites.router(sites.NEAR)} tcpdump -ni {sites.LINK}"
        )
