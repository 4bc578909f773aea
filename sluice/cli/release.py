"""`sluice release`."""

import pathlib
from typing import Annotated

import typer


def release(
    folder: Annotated[pathlib.Path, typer.Argument(help="Other versions in it are kept.")],
    image: Annotated[str, typer.Option(help="Where you push the image, with no tag.")],
) -> None:
    """Write what installs Sluice: a clusterctl repository, a Helm chart and kustomizations."""
    from sluice import release

    version = release.version()
    configuration = release.write(folder, image, version)
    print(f"Wrote {version}, which runs {image}:{version}.")
    print(f"Give clusterctl --config {configuration}")
    print(f"Or give Helm the chart {configuration.with_name('chart')}")
