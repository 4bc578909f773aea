"""`sluice explain`."""

import pathlib
import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, streams, tables

if TYPE_CHECKING:
    from sluice.core.kube.client import Client


def explain(
    file: streams.File,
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
        with streams.reading(policy, manifests.MAX_BYTES) as data:
            rules = explanations.policy_in(context := manifests.documents(data))
    with streams.reading(file, manifests.MAX_BYTES) as data:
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
        streams.write(f"{item.title}\n")
        width = max((len(shlex.quote(argument)) for argument in item.arguments), default=0)
        for argument, source in item.arguments.items():
            streams.write(f"  {shlex.quote(argument):{width}}  # {source}\n")
        for warning in item.warnings:
            print(tables.printable(f"sluice: {item.title}: warning: {warning}"), file=sys.stderr)
        if item.refusal:
            print(tables.printable(f"sluice: {item.title}: {item.refusal}"), file=sys.stderr)
    raise typer.Exit(any(item.refusal for item in found))
