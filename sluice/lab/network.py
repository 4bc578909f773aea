"""The lab's network namespaces: one bridge between them, and no route out."""

import pathlib

from sluice.core import local_lab
from sluice.core.errors import SluiceError
from sluice.lab import commands, layout

_NAMESPACES = local_lab.NETWORK.parent


def path(namespace: str = layout.NAME) -> pathlib.Path:
    return _NAMESPACES / namespace


def enter(namespace: str = layout.NAME) -> list[str]:
    """The prefix that runs a command inside a namespace."""
    return ["nsenter", f"--net={path(namespace)}"]


def create(hosts: int) -> None:
    try:
        add(layout.NAME, ["link add br0 type bridge", *raised("br0", layout.ADDRESS)])
        for index in range(hosts):
            _connect(index)
    except SluiceError as error:
        raise SluiceError(f"The lab needs the kernel's bridge and veth drivers. {error}") from error


def add(namespace: str, setup: list[str]) -> None:
    commands.run("ip", "netns", "add", namespace)
    configure(namespace, "link set lo up", *setup)


def configure(namespace: str, *steps: str) -> None:
    commands.run("ip", "-netns", namespace, "-batch", "-", stdin="\n".join([*steps, ""]))


def remove() -> None:
    for namespace in (*_NAMESPACES.glob(layout.NAME), *_NAMESPACES.glob(f"{layout.NAME}-*")):
        commands.run("ip", "netns", "delete", namespace.name)


def _connect(index: int) -> None:
    port = f"port{index}"
    pair = f"link add eth0 address {layout.host_mac(index)} type veth peer name {port}"
    pair += f" netns {layout.NAME}"
    add(layout.host_namespace(index), [pair, *raised("eth0", layout.host_address(index))])
    commands.run("ip", "-netns", layout.NAME, "link", "set", port, "master", "br0", "up")


def raised(device: str, address: str) -> list[str]:
    return [f"address add {address}/24 dev {device}", f"link set {device} up"]
