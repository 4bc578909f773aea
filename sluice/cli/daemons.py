"""`sluice manager`, `sluice vkubelet` and `sluice gateway`."""

import enum
import gc
import ipaddress
import logging
import os
import pathlib
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options
from sluice.core.errors import SluiceError
from sluice.core.kube.credentials import Credentials
from sluice.core.resources.kinds import Key

if TYPE_CHECKING:
    from sluice.core.control.ports import Address


class LogFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


Kubeconfig = Annotated[
    pathlib.Path | None,
    typer.Option(help="By default $KUBECONFIG, then the pod's account, then ~/.kube/config."),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log more.")]
Logs = Annotated[LogFormat, typer.Option(case_sensitive=False, help="How to write the log.")]
LeaderElect = Annotated[bool, typer.Option(help="Act only while holding a Lease.")]
LeaseSeconds = Annotated[
    int, typer.Option(min=2, max=3600, help="How long a standby waits for a silent leader.")
]
HealthAddress = Annotated[
    str, typer.Option(metavar="[HOST]:PORT", help="Serve /healthz and /readyz here.")
]
MetricsAddress = Annotated[
    str, typer.Option(metavar="[HOST]:PORT", help="Serve /metrics here, over TLS.")
]
MetricsCertDir = Annotated[
    pathlib.Path | None,
    typer.Option(
        exists=True, file_okay=False, help="Has its tls.crt and tls.key. By default, self-signed."
    ),
]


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
    roles_dir: Annotated[
        pathlib.Path | None,
        typer.Option(
            exists=True, file_okay=False, help="The Ansible roles that machines may name."
        ),
    ] = None,
    system_namespace: options.SystemNamespace = "sluice-system",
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
    leader_elect: LeaderElect = True,
    lease_seconds: LeaseSeconds = 20,
    health_address: HealthAddress = "",
    metrics_address: MetricsAddress = "",
    metrics_cert_dir: MetricsCertDir = None,
    log_format: Logs = LogFormat.TEXT,
    verbose: Verbose = False,
) -> None:
    """Run the Host inventory and the Cluster API providers."""
    set_up(log_format, verbose)
    from capi_provider.hosts.profiling.hosts import Settings
    from sluice.core.control import daemon
    from sluice.core.control.runtime import Scope
    from sluice.manager import main

    scope = Scope(namespace, watch_filter)
    lease = Key(system_namespace, f"sluice-manager{scope.suffix}") if leader_elect else None
    ports = _ports(health_address, metrics_address)
    settings = daemon.Settings("manager", lease, lease_seconds, *ports, metrics_cert_dir)
    credentials = Credentials(kubeconfig)

    async def work(elected: Awaitable[object]) -> None:
        await elected
        await main.run(
            credentials,
            scope,
            work_dir=work_dir.expanduser().resolve(),
            parallel_hosts=parallel_hosts,
            reset_hook=reset_hook and reset_hook.resolve(),
            roles_dir=roles_dir and roles_dir.absolute(),
            system_namespace=system_namespace,
            profiles=Settings(profile_seconds, benchmark_seconds, parallel_benchmarks, cve_feed),
        )

    daemon.run(credentials, settings, work)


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
    watch_filter: Annotated[
        str, typer.Option(help="Serve only SlurmBridges with this cluster.x-k8s.io/watch-filter.")
    ] = "",
    pod_addresses: Annotated[
        str,
        typer.Option(
            metavar="CIDR", help="Give pods addresses from here. Each node then needs a gateway."
        ),
    ] = "",
    system_namespace: options.SystemNamespace = "sluice-system",
    leader_elect: LeaderElect = True,
    lease_seconds: LeaseSeconds = 20,
    health_address: HealthAddress = "",
    metrics_address: MetricsAddress = "",
    metrics_cert_dir: MetricsCertDir = None,
    log_format: Logs = LogFormat.TEXT,
    verbose: Verbose = False,
) -> None:
    """Run the virtual kubelet for every SlurmBridge."""
    if (tls_cert_file is None) != (tls_private_key_file is None):
        raise SluiceError("Pass both --tls-cert-file and --tls-private-key-file, or neither.")
    addresses = _pod_addresses(pod_addresses) if pod_addresses else None
    set_up(log_format, verbose)
    if addresses and watch_filter:
        logging.warning("A shard has no directory, so its pods stay on their nodes' networks")
        addresses = None
    from sluice.core.control import daemon
    from sluice.core.control.runtime import Scope
    from vkubelet import main
    from vkubelet.api.certificates import Listener

    listener = Listener(address, port, tls_cert_file, tls_private_key_file, cert_dir)
    suffix = Scope("", watch_filter).suffix
    lease = Key(system_namespace, f"sluice-vkubelet{suffix}") if leader_elect else None
    ports = _ports(health_address, metrics_address)
    settings = daemon.Settings("vkubelet", lease, lease_seconds, *ports, metrics_cert_dir)
    credentials = Credentials(kubeconfig)
    network = main.PodNetwork(addresses, system_namespace) if addresses else None
    daemon.run(
        credentials,
        settings,
        lambda won: main.run(credentials, listener, won, watch_filter, network),
    )


def gateway(
    address: Annotated[str, typer.Option(envvar="NODE_IP", help="This node's InternalIP.")],
    directory: Annotated[str, typer.Option(help="The virtual kubelet's name or address.")],
    key_file: Annotated[
        pathlib.Path,
        typer.Option(exists=True, dir_okay=False, help="Has the key in the Secret sluice-gateway."),
    ],
    pod_addresses: Annotated[str, typer.Option(metavar="CIDR", help="As the virtual kubelet's.")],
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Join this Kubernetes node to the pods on Slurm. Needs root."""
    addresses = _pod_addresses(pod_addresses)
    set_up(log_format, False)
    from vkubelet.gateway.main import Gateway

    try:
        started = Gateway(address, directory, str(key_file), str(addresses))
    except OSError as error:
        advice = f"It needs root, on the network of the node that has {address}."
        raise SluiceError(f"The gateway cannot start: {error}. {advice}") from None
    started.run()


def _pod_addresses(text: str) -> ipaddress.IPv4Network:
    try:
        network = ipaddress.IPv4Network(text)
    except ValueError as error:
        raise SluiceError(f"--pod-addresses takes an IPv4 network: {error}.") from None
    if not 8 <= network.prefixlen <= 28:
        raise SluiceError("--pod-addresses must be from a /8 to a /28, such as 198.18.0.0/15.")
    return network


def _ports(health: str, metrics: str) -> tuple["Address | None", "Address | None"]:
    from sluice.core.control.ports import Address

    return Address.parse("--health-address", health), Address.parse("--metrics-address", metrics)


def quiet_grpc() -> None:
    """gRPC reads these when it is imported. Our children only exec, so need no fork handlers."""
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def set_up(log_format: LogFormat, verbose: bool) -> None:
    from sluice.core.control import logs

    quiet_grpc()
    # By default, a tenth of a busy process's time goes on searching its caches for cycles.
    gc.set_threshold(10_000, 3, 3)
    logs.set_up(as_json=log_format is LogFormat.JSON, verbose=verbose)
