"""`sluice doctor`."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, tables

if TYPE_CHECKING:
    from sluice.doctor.findings import Finding


def doctor(
    output: tables.Output = tables.Format.TABLE,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Only this one's Hosts and clusters.")
    ] = "",
    system_namespace: options.SystemNamespace = "sluice-system",
    timeout: Annotated[
        int, typer.Option(min=1, max=600, help="The seconds that each check may take.")
    ] = 15,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Check every link, from the CRDs to Slurm, and say how to mend each.

    It changes nothing. The exit status is 1 if a check fails, and 0 with only warnings.
    """
    # The findings tell of each failure.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    from sluice.doctor.examination import Examination
    from sluice.doctor.findings import Verdict

    found = options.with_api(
        kubeconfig,
        lambda api: Examination(api, namespace, system_namespace, timeout).run(),
        reach_hosts=True,
    )
    if output is tables.Format.JSON:
        tables.print_json(version=1, findings=list(map(dataclasses.asdict, found)))
    else:
        _print(found)
    raise typer.Exit(any(item.verdict is Verdict.FAILED for item in found))


def _print(found: Sequence["Finding"]) -> None:
    from sluice.doctor.findings import some

    for link, group in itertools.groupby(found, lambda item: item.link):
        findings = list(group)
        faults = [item for item in findings if item.problem]
        if well := {item.subject for item in findings} - {item.subject for item in faults}:
            print(f"{'ok':8} {link:13} {some(well)}")
        for item in faults:
            line = f"{item.verdict.upper():8} {link:13} {item.subject}: {item.problem}"
            print(tables.printable(line))
            print(tables.printable(f"{'':22} {item.remedy}"))
