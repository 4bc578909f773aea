"""`sluice import`."""

import sys
from typing import Annotated

import typer

from sluice.cli import streams, tables
from sluice.core.errors import SluiceError


def import_(
    file: streams.File,
    name: Annotated[
        str | None, typer.Option(help="The cluster's name. By default, the file's.")
    ] = None,
    image: Annotated[
        str | None,
        typer.Option(help="aws://REGION/AMI or ost://HOST/IMAGE, for machines without such a one."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME=VALUE", help="A TOSCA input. Repeat it for more."),
    ] = None,
) -> None:
    """Print manifests for the compute part of a RADL or TOSCA recipe.

    What was left out, and what to check, goes to stderr. Nothing is fetched or applied.
    """
    from sluice.sites.recipes import importing, model
    from vkubelet.mapping import dialect

    if not all("=" in item for item in inputs or ()):
        raise SluiceError("Write each input as --input NAME=VALUE.")
    given = dict(item.split("=", 1) for item in inputs or ())
    name = name or ("imported" if str(file) == "-" else file.stem)
    try:
        with streams.reading(file, model.MAX_BYTES) as data:
            manifests, notes = importing.convert(data, name, given, image)
    except SluiceError as error:
        raise SluiceError(tables.printable(str(error))) from None
    print(dialect.dump(manifests), end="", flush=True)
    for note in notes:
        print(tables.printable(f"{note.kind}: {note.where}: {note.text}"), file=sys.stderr)
