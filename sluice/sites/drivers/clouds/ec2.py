"""One Site's instances and images in an EC2 region."""

import hashlib
import time
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from sluice.core.resources.clouds import Ec2
from sluice.core.resources.instances import InstanceState
from sluice.core.resources.kinds import Json
from sluice.sites.drivers import interface
from sluice.sites.drivers.clouds import ec2_api, parts
from sluice.sites.drivers.interface import DriverError

# On the snapshots of an image that is being deleted. Its value is the owner.
DISCARDED_TAG = "sluice:discarded"

_BOOT_DATA_BYTES = 16384
_LISTING_LAG_SECONDS = 300
_NO_IMAGE = ("InvalidAMIID.NotFound", "InvalidAMIID.Unavailable")
_STATES = {
    "pending": InstanceState.STARTING,
    "running": InstanceState.RUNNING,
    "stopping": InstanceState.SUSPENDING,
    "stopped": InstanceState.SUSPENDED,
    "shutting-down": InstanceState.DESTROYING,
}


class Region:
    name = ec2_api.NAME

    def __init__(self, settings: Ec2, owner: str, credentials: Mapping[str, bytes]) -> None:
        self._settings = settings
        self._owner = owner
        self._api = ec2_api.Api(settings, credentials)
        # EC2's lists lag behind. By handle: a new machine, and until when it counts unlisted.
        self._new: dict[str, tuple[parts.Machine, float]] = {}

    def machines(self) -> list[parts.Machine]:
        path = "reservationSet/item/instancesSet/item"
        listed = self._api.items("DescribeInstances", path, self._tagged(parts.OWNER_TAG))
        found = [self._machine(item, guest) for item in listed if (guest := self._guest_of(item))]
        seen, now = {machine.handle for machine in found}, time.monotonic()
        self._new = {key: new for key, new in self._new.items() if key not in seen and now < new[1]}
        found += [machine for machine, _ in self._new.values()]
        return [machine for machine in found if machine.status != "terminated"]

    def launch(self, order: interface.Order) -> None:
        tags = {"Name": order.name, parts.OWNER_TAG: self._owner, parts.INSTANCE_TAG: order.id}
        request = {
            "ClientToken": self._token(order.id),
            "TagSpecification": [
                {"ResourceType": kind, "Tag": _pairs(tags)} for kind in ("instance", "volume")
            ],
            "ImageId": order.image,
            "InstanceType": order.flavor.size or order.flavor.name,
            "MinCount": 1,
            "MaxCount": 1,
            "UserData": parts.boot_data(order, self.name, _BOOT_DATA_BYTES),
            "BlockDeviceMapping": self._disks(order),
            # Keeps the boot data from containers that have a network of their own.
            "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
            **self._network(),
        }
        # The mismatch means that this order was filled before, with other boot data.
        answer = self._api.call("RunInstances", request, ["IdempotentParameterMismatch"])
        for item in answer.findall("instancesSet/item"):
            machine = self._machine(item, order.id)
            if machine.status == "terminated":
                message = "EC2 remembers a destroyed machine of this spec.instance.id."
                raise DriverError(interface.INVALID, f"{message} Give the Host a new one.")
            if item.findtext("clientToken") != request["ClientToken"]:
                self.terminate(machine)  # No list would ever show it as ours.
                message = "This endpoint keeps no client tokens, which mark Sluice's machines."
                raise DriverError(interface.INVALID, f"{message} Use another driver.")
            self._new[machine.handle] = machine, time.monotonic() + _LISTING_LAG_SECONDS

    def terminate(self, machine: parts.Machine) -> None:
        # A new instance is "not found" too, for a while.
        gone = [] if machine.handle in self._new else ["InvalidInstanceID.NotFound"]
        self._api.call("TerminateInstances", {"InstanceId": [machine.handle]}, gone)

    def stop(self, machine: parts.Machine) -> None:
        self._api.call("StopInstances", {"InstanceId": [machine.handle]})

    def start(self, machine: parts.Machine) -> None:
        self._api.call("StartInstances", {"InstanceId": [machine.handle]})

    def captures(self) -> list[parts.Capture]:
        self._sweep()
        found = []
        wanted = {"Owner": ["self"], **self._tagged(parts.OWNER_TAG)}
        for item in self._api.items("DescribeImages", "imagesSet/item", wanted):
            label, state = _tags(item).get(parts.LABEL_TAG, ""), item.findtext("imageState")
            # Somebody's copy may have the tags, but not the name.
            if item.findtext("name") == parts.image_name(self._owner, label):
                image = interface.Image(label, _text(item, "imageId"), state == "available")
                ids = item.findall("blockDeviceMapping/item/ebs/snapshotId")
                snapshots = tuple(found_id.text for found_id in ids if found_id.text)
                failed = state in ("failed", "error", "invalid")
                found.append(parts.Capture(image, failed, snapshots))
        return found

    def capture(self, machine: parts.Machine, label: str) -> None:
        tags = {parts.OWNER_TAG: self._owner, parts.LABEL_TAG: label}
        request = {
            "InstanceId": machine.handle,
            "Name": parts.image_name(self._owner, label),
            "NoReboot": True,
            "TagSpecification": [{"ResourceType": "image", "Tag": _pairs(tags)}],
        }
        self._api.call("CreateImage", request, ["InvalidAMIName.Duplicate"])

    def discard(self, capture: parts.Capture) -> bool:
        if not capture.image.ready and not capture.failed:
            return False  # Its snapshots are not all known yet.
        # They can go only after the image, which is all that leads to them. So mark them first.
        mark = _pairs({DISCARDED_TAG: self._owner})
        for snapshot in capture.snapshots:
            request = {"ResourceId": [snapshot], "Tag": mark}
            self._api.call("CreateTags", request, ["InvalidSnapshot.NotFound"])
        self._api.call("DeregisterImage", {"ImageId": capture.image.reference}, _NO_IMAGE)
        return all([self._delete_snapshot(snapshot) for snapshot in capture.snapshots])  # noqa: C419

    def _sweep(self) -> None:
        """Finish a deletion that was interrupted."""
        wanted = {"Owner": ["self"], **self._tagged(DISCARDED_TAG)}
        for item in self._api.items("DescribeSnapshots", "snapshotSet/item", wanted):
            if _tags(item).get(DISCARDED_TAG) == self._owner:
                self._delete_snapshot(_text(item, "snapshotId"))

    def _delete_snapshot(self, snapshot: str) -> bool:
        harmless = ["InvalidSnapshot.NotFound", "InvalidSnapshot.InUse"]
        answer = self._api.call("DeleteSnapshot", {"SnapshotId": snapshot}, harmless)
        return answer.tag != "InvalidSnapshot.InUse"

    def _tagged(self, key: str) -> Json:
        return {"Filter": [{"Name": f"tag:{key}", "Value": [self._owner]}]}

    def _token(self, guest: str) -> str:
        return hashlib.sha256(f"sluice/{self._owner}/{guest}".encode()).hexdigest()

    def _guest_of(self, item: Element) -> str | None:
        """The console's "launch more like this" copies the tags, but not the token."""
        tags = _tags(item)
        guest = tags.get(parts.INSTANCE_TAG, "")
        ordered = item.findtext("clientToken") == self._token(guest)
        return guest if ordered and tags.get(parts.OWNER_TAG) == self._owner else None

    def _machine(self, item: Element, guest: str) -> parts.Machine:
        status = _text(item, "instanceState/name")
        public = self._settings.address == "Public"
        address = item.findtext("ipAddress" if public else "privateIpAddress") or None
        shown = interface.Guest(guest, _STATES.get(status, InstanceState.STARTING), address)
        # Not launchTime, which each start renews. The token rules out twins in any case.
        return parts.Machine(shown, _text(item, "instanceId"), status, created="")

    def _network(self) -> Json:
        """A subnet may hand out public addresses unasked, as the default VPC's do."""
        card = {
            "DeviceIndex": 0,
            "SubnetId": self._settings.subnet,
            "SecurityGroupId": self._settings.security_groups,
            "AssociatePublicIpAddress": self._settings.address == "Public",
            "Ipv6AddressCount": 0 if self._settings.address == "Private" else None,
            "DeleteOnTermination": True,
        }
        return {"NetworkInterface": [card]}

    def _disks(self, order: interface.Order) -> list[Json]:
        """Each of the image's volumes, as an image may ask that they outlive the instance."""
        harmless = [*_NO_IMAGE, "InvalidAMIID.Malformed"]
        answer = self._api.call("DescribeImages", {"ImageId": [order.image]}, harmless)
        if (image := answer.find("imagesSet/item")) is None:
            message = f"EC2 has no image {order.image} in {self._settings.region}."
            raise DriverError(interface.INVALID, f"{message} Give the ID of one there: ami-...")
        disks = []
        for item in image.findall("blockDeviceMapping/item[ebs]"):
            device, size = _text(item, "deviceName"), item.findtext("ebs/volumeSize")
            wanted = order.flavor.disk_gib if device == image.findtext("rootDeviceName") else None
            volume = {"DeleteOnTermination": True, "VolumeSize": wanted or size}
            disks.append({"DeviceName": device, "Ebs": volume})
        return disks


def _text(item: Element, path: str) -> str:
    if not (text := item.findtext(path)):
        raise LookupError(path)
    return text


def _tags(item: Element) -> dict[str, str]:
    return {_text(tag, "key"): tag.findtext("value", "") for tag in item.findall("tagSet/item")}


def _pairs(tags: Mapping[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]
