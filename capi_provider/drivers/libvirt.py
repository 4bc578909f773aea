"""QEMU guests through libvirt."""

from collections.abc import Collection, Mapping

from capi_provider.drivers.interface import Driver
from sluice.resources.hypervisors import Libvirt


def connect(
    settings: Libvirt, owner: str, credentials: Mapping[str, bytes], dark: Collection[str] = ()
) -> Driver:
    """`dark` names the hypervisors that are switched off, which are not asked."""
    raise NotImplementedError
