"""One Site's servers and images in an OpenStack project."""

import ipaddress
import json
import urllib.parse
from collections.abc import Mapping

from sluice.core.resources.clouds import OpenStack
from sluice.core.resources.instances import InstanceState
from sluice.core.resources.kinds import Json
from sluice.sites.drivers import interface
from sluice.sites.drivers.clouds import openstack_api, parts
from sluice.sites.drivers.clouds.openstack_api import CINDER, GLANCE, NOVA
from sluice.sites.drivers.interface import DriverError

# The image that a server came from. Nova does not say it of one that boots from a volume.
SOURCE_TAG = "sluice:source"
# Both a key of the metadata and one of Nova's own tags. A copy of the metadata has only the first.
_ORIGINAL = "sluice:original"

_BOOT_DATA_BYTES = 49149  # 65535 in base64
_SLEEPS = {"Suspend": "suspend", "Stop": "os-stop", "Shelve": "shelve"}
_WAKES = {
    "SUSPENDED": "resume",
    "SHUTOFF": "os-start",
    "PAUSED": "unpause",
    "SHELVED": "unshelve",
    "SHELVED_OFFLOADED": "unshelve",
}
_STATES = {
    **dict.fromkeys(_WAKES, InstanceState.SUSPENDED),
    # The provider may move a server while it works.
    **dict.fromkeys(("ACTIVE", "MIGRATING", "PASSWORD", "VERIFY_RESIZE"), InstanceState.RUNNING),
    "ERROR": InstanceState.FAILED,
}
# By the start of a task's name. The status stays the old one until the task has ended.
_TASKS = {
    InstanceState.DESTROYING: ("deleting", "soft-deleting"),
    InstanceState.SUSPENDING: ("suspending", "powering-off", "shelving", "pausing"),
    InstanceState.STARTING: ("resuming", "powering-on", "unshelving", "unpausing", "spawning"),
}


class Project:
    name = openstack_api.NAME

    def __init__(self, settings: OpenStack, owner: str, credentials: Mapping[str, bytes]) -> None:
        self._settings = settings
        self._owner = owner
        self._api = openstack_api.Api(settings, credentials)

    def machines(self) -> list[parts.Machine]:
        return [self._machine(server) for server in self._servers()]

    def launch(self, order: interface.Order) -> None:
        settings, image = self._settings, self._image(order.image)
        tags = {parts.OWNER_TAG: self._owner, parts.INSTANCE_TAG: order.id, SOURCE_TAG: image["id"]}
        server: Json = {
            "name": order.name,
            "metadata": tags | {_ORIGINAL: "tagged"},
            "tags": [_ORIGINAL],
            "flavorRef": self._flavor(order.flavor.size or order.flavor.name),
            "user_data": parts.boot_data(order, self.name, _BOOT_DATA_BYTES),
            "networks": [{"uuid": settings.network}] if settings.network else "auto",
            "security_groups": [{"name": name} for name in settings.security_groups or []],
            "availability_zone": settings.availability_zone,
        }
        # The image of a server on a volume is empty, and names that volume's snapshot.
        if order.flavor.disk_gib and not _snapshots(image):
            disk = {"boot_index": 0, "uuid": image["id"], "volume_size": order.flavor.disk_gib}
            kind = {"source_type": "image", "destination_type": "volume"}
            server["block_device_mapping_v2"] = [disk | kind | {"delete_on_termination": True}]
        else:
            server["imageRef"] = image["id"]
        given = {key: value for key, value in server.items() if value}
        self._api.call(NOVA, "POST", "/servers", {"server": given})

    def terminate(self, machine: parts.Machine) -> None:
        self._api.call(NOVA, "DELETE", _path("/servers", machine.handle), harmless=[404])

    def stop(self, machine: parts.Machine) -> None:
        self._act(machine, _SLEEPS[self._settings.suspend_by])

    def start(self, machine: parts.Machine) -> None:
        self._act(machine, _WAKES[machine.status])

    def captures(self) -> list[parts.Capture]:
        found = []
        for item in self._api.items(GLANCE, "/v2/images", "images", {parts.OWNER_TAG: self._owner}):
            label = item.get(parts.LABEL_TAG, "")
            # Somebody's snapshot of one of our servers inherits the tags, but not the name.
            if item.get("name") == parts.image_name(self._owner, label):
                image = interface.Image(label, item["id"], item["status"] == "active")
                found.append(parts.Capture(image, item["status"] == "killed", _snapshots(item)))
        return found

    def capture(self, machine: parts.Machine, label: str) -> None:
        tags = {parts.OWNER_TAG: self._owner, parts.LABEL_TAG: label}
        request = {"name": parts.image_name(self._owner, label), "metadata": tags}
        self._act(machine, "createImage", request)

    def discard(self, capture: parts.Capture) -> bool:
        reference = capture.image.reference
        if any(server["metadata"].get(SOURCE_TAG) == reference for server in self._servers()):
            return False
        # The image is all that leads to its snapshots, so it stays until they are gone.
        for snapshot in capture.snapshots:
            path = _path("/snapshots", snapshot)
            self._api.call(CINDER, "DELETE", path, harmless=[400, 404])  # 400: it is busy.
            if self._api.call(CINDER, "GET", path, harmless=[404]) is not None:
                return False
        path = _path("/v2/images", reference)
        self._api.call(GLANCE, "DELETE", path, harmless=[404, 409])  # 409: it is in use.
        return self._api.call(GLANCE, "GET", path, harmless=[404]) is None

    def _act(self, machine: parts.Machine, action: str, arguments: Json | None = None) -> None:
        path = f"{_path('/servers', machine.handle)}/action"
        self._api.call(NOVA, "POST", path, {action: arguments})

    def _servers(self) -> list[Json]:
        # No filter and no page size: with either, Nova leaves out a cell that is down.
        servers = self._api.items(NOVA, "/servers/detail", "servers")
        if any("metadata" not in server for server in servers):
            message = "Nova cannot tell the state of some servers. If that lasts, ask the provider."
            raise DriverError(interface.FAILED, message)
        return [
            server
            for server in servers
            if server["metadata"].get(parts.OWNER_TAG) == self._owner
            and parts.INSTANCE_TAG in server["metadata"]
            and (_ORIGINAL not in server["metadata"] or _ORIGINAL in server.get("tags", ()))
            and server["status"] not in ("DELETED", "SOFT_DELETED")
        ]

    def _machine(self, server: Json) -> parts.Machine:
        task = server.get("OS-EXT-STS:task_state") or ""
        state = next(
            (state for state, tasks in _TASKS.items() if task.startswith(tasks)),
            _STATES.get(server["status"], InstanceState.STARTING),
        )
        guest = interface.Guest(
            server["metadata"][parts.INSTANCE_TAG], state, self._address(server)
        )
        return parts.Machine(guest, server["id"], server["status"], server["created"])

    def _address(self, server: Json) -> str | None:
        for _, network in sorted((server.get("addresses") or {}).items()):
            for item in network:
                address = ipaddress.ip_address(item["addr"])
                floating = item.get("OS-EXT-IPS:type") == "floating"
                if self._settings.address == ("Floating" if floating else f"IPv{address.version}"):
                    return str(address)
        return None

    def _flavor(self, size: str) -> str:
        flavors = self._api.items(NOVA, "/flavors", "flavors")
        for key in ("name", "id"):
            if found := [flavor for flavor in flavors if flavor[key] == size]:
                return str(found[0]["id"])
        message = f"Nova has no flavor {size}. Set `size` to one of `openstack flavor list`."
        raise DriverError(interface.INVALID, message)

    def _image(self, wanted: str) -> Json:
        if image := self._api.call(GLANCE, "GET", _path("/v2/images", wanted), harmless=[404]):
            return image
        found = self._api.items(GLANCE, "/v2/images", "images", {"name": wanted})
        if len(found) != 1:
            message = f"Glance has {len(found)} images called {wanted}."
            raise DriverError(interface.INVALID, f"{message} Give an ID of `openstack image list`.")
        return found[0]


def _path(collection: str, name: str) -> str:
    return f"{collection}/{urllib.parse.quote(name, safe='')}"


def _snapshots(image: Json) -> tuple[str, ...]:
    disks = json.loads(image.get("block_device_mapping") or "[]")
    return tuple(disk["snapshot_id"] for disk in disks if disk.get("snapshot_id"))
