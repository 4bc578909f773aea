"""Options that several commands share."""

import asyncio
import os
import pathlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from sluice.core import local_lab
from sluice.core.errors import SluiceError
from sluice.core.kube.credentials import Credentials

if TYPE_CHECKING:
    from sluice.core.kube.client import Client

T = TypeVar("T")

_USUAL_KUBECONFIG = pathlib.Path("~/.kube/config")

Kubeconfig = Annotated[
    pathlib.Path | None,
    typer.Option(help="By default $KUBECONFIG, or else ~/.kube/config or the lab's."),
]
Namespace = Annotated[str, typer.Option("--namespace", "-n", help="The pool's namespace.")]
SystemNamespace = Annotated[
    str, typer.Option(help="Where Sluice's service accounts and Leases are.")
]
CveFeed = Annotated[
    pathlib.Path | None,
    typer.Option(exists=True, file_okay=False, help="A folder with a mirror of Debian's CVE feed."),
]


def credentials(kubeconfig: pathlib.Path | None) -> Credentials:
    chosen = kubeconfig or os.environ.get("KUBECONFIG")
    if not chosen and os.access(local_lab.KUBECONFIG, os.R_OK):
        # Either guess could move or switch off the wrong cluster's hosts.
        if _USUAL_KUBECONFIG.expanduser().exists():
            raise SluiceError(
                f"The lab is up, and you also have {_USUAL_KUBECONFIG}. Say which you mean: "
                f"`export KUBECONFIG={local_lab.KUBECONFIG}` for the lab, or "
                f"`export KUBECONFIG={_USUAL_KUBECONFIG}`."
            )
        kubeconfig = local_lab.KUBECONFIG
    return Credentials(kubeconfig)


def with_api(
    kubeconfig: Kubeconfig, action: Callable[["Client"], Awaitable[T]], *, reach_hosts: bool = False
) -> T:
    """With `reach_hosts`, the action can also connect to the lab's hosts and bridges."""
    from sluice.core.kube.client import Client

    identity = credentials(kubeconfig)

    async def run() -> T:
        async with Client(identity) as api:
            return await action(api)

    if reach_hosts and local_lab.serves(identity.server):
        # The lab's hosts can be reached only from its own network.
        identity.server = local_lab.SERVER
        return local_lab.run_inside(lambda: asyncio.run(run()))
    return asyncio.run(run())
