"""Reaches the API server of a Cluster, through the kubeconfig that Cluster API itself uses."""

import contextlib
import pathlib
from collections.abc import AsyncIterator

import yaml

from sluice.core.kube.client import ApiError, Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources.kinds import Json, Key

# Anything else could run a program, or read a file, on this machine.
_USER_FIELDS = ("token", "client-certificate-data", "client-key-data")
_CLUSTER_FIELDS = ("server", "certificate-authority-data")


class NoKubeconfig(ApiError):
    pass


@contextlib.asynccontextmanager
async def connect(api: Client, cluster: Key, *, reuse: bool = False) -> AsyncIterator[Client]:
    """With `reuse`, a Cluster that is the management cluster itself is reached through `api`."""
    name = f"{cluster.name}-kubeconfig"
    secret = await api.read_secret(cluster.sibling(name))
    try:
        credentials = Credentials(_inline_only(yaml.safe_load((secret or {})["value"])))
    except (LookupError, TypeError, yaml.YAMLError):
        raise NoKubeconfig(0, f"There is no Secret {name} with a kubeconfig") from None
    if reuse and _authority(credentials) == _authority(api.credentials):
        yield api
        return
    async with Client(credentials) as workload:
        yield workload


def _inline_only(kubeconfig: Json) -> Json:
    def keep(section: str, field: str, allowed: tuple[str, ...]) -> list[Json]:
        return [
            {"name": item["name"], field: {k: item[field][k] for k in allowed if k in item[field]}}
            for item in kubeconfig[section]
        ]

    users = keep("users", "user", _USER_FIELDS)
    clusters = keep("clusters", "cluster", _CLUSTER_FIELDS)
    return {**kubeconfig, "users": users, "clusters": clusters}


def _authority(credentials: Credentials) -> str:
    file = credentials.ca_file
    return pathlib.Path(file).read_text() if file else credentials.server
