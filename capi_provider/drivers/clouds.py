"""EC2 and OpenStack through Libcloud."""

from collections.abc import Mapping

from capi_provider.drivers.interface import Driver
from sluice.resources.clouds import Ec2, OpenStack


def connect(settings: Ec2 | OpenStack, owner: str, credentials: Mapping[str, bytes]) -> Driver:
    raise NotImplementedError
