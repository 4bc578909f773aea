"""Options that several commands share."""

import os
import pathlib
from typing import Annotated

import typer

from sluice.kube.credentials import Credentials
from sluice_lab import layout

Kubeconfig = Annotated[
    pathlib.Path | None,
    typer.Option(help="By default $KUBECONFIG, then the lab while it is up, then ~/.kube/config."),
]
Namespace = Annotated[str, typer.Option("--namespace", "-n", help="The pool's namespace.")]


def credentials(kubeconfig: pathlib.Path | None) -> Credentials:
    if kubeconfig is None and not os.environ.get("KUBECONFIG"):
        kubeconfig = layout.KUBECONFIG if os.access(layout.KUBECONFIG, os.R_OK) else None
    return Credentials(kubeconfig)
