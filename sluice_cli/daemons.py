"""`sluice manager` and `sluice vkubelet`."""

import asyncio
import logging
import os
import pathlib
from typing import Annotated

import typer

from sluice.errors import SluiceError
from sluice.kube.credentials import Credentials
from sluice_cli import options

Kubeconfig = Annotated[
    pathlib.Path | None,
    typer.Option(help="By default $KUBECONFIG, then the pod's account, then ~/.kube/config."),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log more.")]


def manager(
    kubeconfig: Kubeconfig = None,
    namespace: Annotated[str, typer.Option(help="Watch only this namespace.")] = "",
    watch_filter: Annotated[
        str, typer.Option(help="Reconcile only objects with this cluster.x-k8s.io/watch-filter.")
    ] = "",
    parallel_hosts: Annotated[
        int, typer.Option(min=1, help="How many hosts Ansible works on at once.")
    ] = 16,
    work_dir: Annotated[
        pathlib.Path, typer.Option(help="A private folder, which holds keys while Ansible runs.")
    ] = pathlib.Path("~/.cache/sluice"),
    reset_hook: Annotated[
        pathlib.Path | None,
        typer.Option(
            exists=True, help="A program to run on Hosts with `reset: Hook` between owners."
        ),
    ] = None,
    system_namespace: Annotated[
        str, typer.Option(help="Where Sluice's service accounts are.")
    ] = "sluice-system",
    profile_seconds: Annotated[
        int, typer.Option(min=10, help="The time between two profiles of a Host.")
    ] = 300,
    benchmark_seconds: Annotated[
        int, typer.Option(min=0, help="The time between two benchmarks of an idle Host.")
    ] = 1800,
    parallel_benchmarks: Annotated[
        int, typer.Option(min=1, help="How many Hosts are benchmarked at once.")
    ] = 16,
    cve_feed: options.CveFeed = None,
    verbose: Verbose = False,
) -> None:
    """Run the Host inventory and the Cluster API providers."""
    _set_up(verbose)
    from balancer.live.controller import BalancerReconciler
    from capi_provider import manager
    from capi_provider.profiling.hosts import Settings
    from sluice.control.runtime import Scope

    running = manager.run(
        Credentials(kubeconfig),
        Scope(namespace, watch_filter),
        work_dir=work_dir.expanduser().resolve(),
        parallel_hosts=parallel_hosts,
        reset_hook=reset_hook and reset_hook.resolve(),
        system_namespace=system_namespace,
        profiles=Settings(profile_seconds, benchmark_seconds, parallel_benchmarks, cve_feed),
        also=[BalancerReconciler],
    )
    asyncio.run(running)


def vkubelet(
    address: Annotated[
        str, typer.Option(envvar="POD_IP", help="The IP address that the API server can call.")
    ],
    kubeconfig: Kubeconfig = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The kubelet port.")] = 10250,
    tls_cert_file: Annotated[
        pathlib.Path | None,
        typer.Option(exists=True, help="By default, it asks the cluster for one."),
    ] = None,
    tls_private_key_file: Annotated[pathlib.Path | None, typer.Option(exists=True)] = None,
    cert_dir: Annotated[
        pathlib.Path | None,
        typer.Option(
            exists=True, file_okay=False, writable=True, help="Keeps that one across restarts."
        ),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Run the virtual kubelet for every SlurmBridge."""
    if (tls_cert_file is None) != (tls_private_key_file is None):
        raise SluiceError("Pass both --tls-cert-file and --tls-private-key-file, or neither.")
    _set_up(verbose)
    from vkubelet import main
    from vkubelet.api.certificates import Listener

    listener = Listener(address, port, tls_cert_file, tls_private_key_file, cert_dir)
    asyncio.run(main.run(Credentials(kubeconfig), listener))


def _set_up(verbose: bool) -> None:
    # gRPC reads these when it is imported. Our children only exec, so they need no fork handlers.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    level = logging.DEBUG if verbose else logging.INFO
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # kopf logs each event, and paramiko each failure that a condition already tells of.
    logging.getLogger("kopf").setLevel(logging.WARNING)
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
