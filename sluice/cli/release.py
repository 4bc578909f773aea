"""`sluice release`."""

import pathlib
from typing import Annotated

import typer


def release(
    folder: Annotated[pathlib.Path, typer.Argument(help="Other versions in it are kept.")],
    image: Annotated[str, typer.Option(help="Where you push the image, with no tag.")],
) -> None:
    """Write a clusterctl repository, and a kustomization for the virtual kubelet alone."""
    from sluice import release

    version = release.version()
    configuration = release.write(folder, image, version)
    print(
        f"Wrote {version}, which runs {image}:{version}. Give clusterctl --config {configuration}"
    )
