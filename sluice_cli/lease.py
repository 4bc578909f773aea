"""`sluice lease`."""

import typer

app = typer.Typer(help="Borrow machines.", no_args_is_help=True)
