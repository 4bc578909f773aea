"""What a cloud's own module shows to the driver, and the tags that both clouds use."""

import base64
import dataclasses
import gzip
from collections.abc import Mapping

from sluice.sites.drivers import interface

# Nova allows no slash in a key.
OWNER_TAG = "sluice:owner"
INSTANCE_TAG = "sluice:instance"
LABEL_TAG = "sluice:label"


@dataclasses.dataclass(frozen=True)
class Machine:
    guest: interface.Guest
    handle: str
    """The cloud's ID."""
    status: str
    """The cloud's word for its state."""
    created: str


@dataclasses.dataclass(frozen=True)
class Capture:
    image: interface.Image
    failed: bool
    snapshots: tuple[str, ...]


def image_name(owner: str, label: str) -> str:
    return f"sluice-{owner}-{label}"


def entry(credentials: Mapping[str, bytes], key: str) -> str:
    """Without the BOM and the line end that a file brings along."""
    return credentials.get(key, b"").decode("utf-8-sig", "replace").strip("\r\n")


def boot_data(order: interface.Order, cloud: str, limit: int) -> str:
    """cloud-init unpacks gzip by itself."""
    data = order.user_data.encode()
    if len(data) > limit:
        data = gzip.compress(data, mtime=0)
    if len(data) > limit:
        message = f"The boot data is more than the {limit} bytes that {cloud} takes, even packed."
        raise interface.DriverError(interface.INVALID, f"{message} Name fewer packages.")
    return base64.b64encode(data).decode()
