"""Reads a command line as sbatch does, and prints or submits its Job."""

import contextlib
import os
import pathlib
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
import typer.core

from sluice.cli import options, streams, tables
from sluice.core.errors import SluiceError

if TYPE_CHECKING:
    from vkubelet.mapping.directives import Remark
    from vkubelet.mapping.submissions import Submission

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SBATCH OPTIONS] FILE [ARGUMENTS]", help="As for sbatch. FILE may be - for stdin."
    ),
]
Image = Annotated[
    str | None, typer.Option(help="Run the script in this image, not straight on the node.")
]
CONVERT = {"ignore_unknown_options": True}
SBATCH = {**CONVERT, "allow_interspersed_args": False}


class KeepingDashes(typer.core.TyperCommand):
    """The parser swallows the first --, which may be among the script's arguments."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            args.insert(args.index("--"), "--")
        return super().parse_args(ctx, args)


def convert(words: Words = None, image: Image = None) -> None:
    """Print a Job that does what sbatch would do with a script, from this folder."""
    from vkubelet.mapping import conversion, dialect

    with _reading(words or []) as (file, submission):
        job, remarks = conversion.convert(submission, image)
    _warn(file, remarks)
    streams.write(dialect.dump([job]))


def sbatch(
    words: Words = None,
    image: Image = None,
    namespace: Annotated[str, typer.Option(help="Where the Job is made.")] = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Submit an sbatch script as a Job.

    With --wait, print its log and end with its exit code. The options below must come before
    sbatch's own.
    """
    from sluice.cli.scripts import following, submitting
    from sluice.core.kube.client import Client
    from vkubelet.mapping import conversion

    with _reading(words or []) as (file, submission):
        _, remarks = conversion.convert(submission, image)
    # It is about to be seen whether the admin allows an option.
    _warn(file, [remark for remark in remarks if "the admin must allow" not in remark.text])

    async def run(api: Client) -> int:
        job, number = await submitting.submit(api, namespace, submission, image)
        if "parsable" in submission.unsent:
            print(number, flush=True)
        elif "quiet" not in submission.unsent:
            print(f"Submitted batch job {number}", flush=True)
            print(f"sluice: It is the Job {job.name}.", file=sys.stderr)
        if "wait" not in submission.unsent:
            return 0
        silent = {"parsable", "quiet"} & submission.unsent.keys()
        return await following.follow(api, job, with_log=not silent)

    raise typer.Exit(options.with_api(kubeconfig, run))


@contextlib.contextmanager
def _reading(words: Sequence[str]) -> Iterator[tuple[str, "Submission"]]:
    from slurm_bridge.slurm.sbatch.checks import BadOption
    from vkubelet.mapping import directives, submissions

    file = "-"
    try:
        given, rest = directives.of_command_line(words)
        file, *args = rest or [file]
        wrapped = [item.value for component in given for item in component if item.name == "wrap"]
        if wrapped and rest:
            raise SluiceError("--wrap takes the place of a script. Give only one of them.")
        os.umask(umask := os.umask(0o077))
        shell = submissions.Shell(str(pathlib.Path.cwd()), os.environ, umask)
        if wrapped:
            script = os.fsencode(f"#!/bin/sh\n{wrapped[-1]}\n")
            submission = submissions.read(script, "wrap", shell, given)
        else:
            with streams.reading(path := pathlib.Path(file), submissions.MAX_BYTES) as data:
                name = "sbatch" if file == "-" else path.name
                submission = submissions.read(data, name, shell, given, args)
        yield file, submission
    except BadOption as error:
        line = error.line if isinstance(error, directives.BadLine) else 0
        raise SluiceError(f"{file}:{line}: {error}" if line else str(error)) from None


def _warn(file: str, remarks: Sequence["Remark"]) -> None:
    for line, text in remarks:
        where = f"{file}:{line}: " if line else ""
        print(tables.printable(f"sluice: {where}warning: {text}"), file=sys.stderr)
