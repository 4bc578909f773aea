"""`sluice explain` and `sluice convert`."""

import contextlib
import pathlib
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, tables
from sluice.core.errors import SluiceError

if TYPE_CHECKING:
    from sluice.core.kube.client import Client

File = Annotated[pathlib.Path, typer.Argument(metavar="FILE", help="A file, or - for stdin.")]


def explain(
    file: File,
    policy: Annotated[
        pathlib.Path | None,
        typer.Option(help="A SlurmBridge or SlurmControlPlane, whose rules are applied."),
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="For manifests that name none.")
    ] = "default",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    cluster: Annotated[
        bool, typer.Option("--cluster", help="Ask the cluster for its policy, partitions and more.")
    ] = False,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Print the sbatch options that a manifest's pods become, or why they would be refused.

    It needs no cluster, and knows more with --cluster.
    """
    from vkubelet.mapping import explanations, manifests

    rules, context = None, []
    if policy:
        with reading(policy, manifests.MAX_BYTES) as data:
            rules = explanations.policy_in(context := manifests.documents(data))
    with reading(file, manifests.MAX_BYTES) as data:
        bodies = manifests.documents(data)
        if not (cluster or kubeconfig):
            found = explanations.explain(bodies, namespace, rules, context)

    async def ask(api: "Client") -> list[explanations.Explanation]:
        from vkubelet.bridges import foresight

        around = foresight.Cluster(api, [*bodies, *context], namespace, rules)
        answers = await explanations.explain_in(bodies, around)
        if unread := ", ".join(sorted(around.unread)):
            print(
                f"sluice: warning: You may not read {unread}, so those went unchecked.",
                file=sys.stderr,
            )
        return answers

    if cluster or kubeconfig:
        found = options.with_api(kubeconfig, ask)
    if as_json:
        tables.print_json(version=1, workloads=[vars(item) for item in found])
    for item in () if as_json else found:
        _write(f"{item.title}\n")
        width = max((len(shlex.quote(argument)) for argument in item.arguments), default=0)
        for argument, source in item.arguments.items():
            _write(f"  {shlex.quote(argument):{width}}  # {source}\n")
        for warning in item.warnings:
            print(tables.printable(f"sluice: {item.title}: warning: {warning}"), file=sys.stderr)
        if item.refusal:
            print(tables.printable(f"sluice: {item.title}: {item.refusal}"), file=sys.stderr)
    raise typer.Exit(any(item.refusal for item in found))


def convert(
    file: File,
    image: Annotated[
        str | None, typer.Option(help="Run the script in this image, not straight on the node.")
    ] = None,
) -> None:
    """Print a Job that asks Slurm for the same as an sbatch script.

    Each line that cannot be carried over gets a warning.
    """
    from vkubelet.mapping import conversion, dialect, directives

    try:
        with reading(file, conversion.MAX_BYTES) as data:
            job, remarks = conversion.convert(data, file.stem, image)
    except directives.BadLine as error:
        raise SluiceError(f"{file}:{error.line}: {error}") from None
    for line, text in remarks:
        print(f"sluice: {file}:{line}: warning: {text}", file=sys.stderr)
    _write(dialect.dump([job]))


def _write(text: str) -> None:
    """In UTF-8 whatever the locale, as that is what kubectl reads."""
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def reading(file: pathlib.Path, limit: int) -> Iterator[bytes]:
    """One byte past the limit, for the reader to refuse. Its errors get the file's name."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as f:
            data = f.read(limit + 1)
    except OSError as error:
        raise SluiceError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    try:
        yield data
    except SluiceError as error:
        raise SluiceError(f"{file}: {error}") from None
