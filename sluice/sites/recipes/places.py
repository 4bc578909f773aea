"""Makes one Site of the systems whose images are in one cloud."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import pydantic

from sluice.core.resources import base, sites
from sluice.core.resources.amounts import Quota
from sluice.core.resources.clouds import Ec2, OpenStack
from sluice.core.resources.hosts import KeySecretReference
from sluice.core.resources.sites import Driver
from sluice.sites.recipes import flavors
from sluice.sites.recipes.model import Notes, System

POOL_LABEL = "sluice.dev/pool"

S = TypeVar("S", bound=base.Model)
T = TypeVar("T")

# A login before the host, and a query, are dropped.
_URL = re.compile(
    r"(?P<scheme>aws|ost)://(?:[^/@?#]*@)?(?P<host>[a-z0-9][-a-z0-9.]{0,200})(?P<port>:\d{1,5})?"
    r"/(?P<image>[a-z0-9][-a-z0-9_.+]{0,199})(?:\?[^@]*)?",
    re.IGNORECASE | re.ASCII,
)


class Place(NamedTuple):
    cloud: str | None
    address: str
    """A region, or Keystone's host and port."""


def locate(url: str | None) -> tuple[Place, str]:
    """With the image there."""
    if found := _URL.fullmatch((url or "").strip()):
        host = found["host"].lower()
        if found["scheme"].lower() == "ost":
            return Place("openstack", host + (found["port"] or ":5000")), found["image"]
        if re.fullmatch("[a-z][-a-z0-9]{0,38}[a-z0-9]", host):
            return Place("ec2", host), found["image"].lower()
    return Place(None, "site"), ""


@dataclasses.dataclass
class Planner:
    cluster: str
    notes: Notes

    def site(self, name: str, place: Place, systems: Mapping[str, System]) -> sites.Site:
        """`systems` are by their flavors' names, and each has its `most`."""
        members, where = list(systems.values()), f"Site {name}"
        quota = Quota(instances=sum(system.most or 0 for system in members))
        site = sites.Site(metadata=base.Metadata(name=name), spec=sites.SiteSpec(quota=quota))
        if place.cloud is None:
            for flavor, system in systems.items():
                labels = f"{POOL_LABEL}={self.cluster} and sluice.dev/flavor={flavor}"
                cause = "its machines, as it has no image at aws://REGION/AMI or ost://HOST/IMAGE."
                remedy = f"Pass --image, or add Hosts in site {name}, labelled {labels}."
                self.notes.left_out(system.where, f"{cause} {remedy}")
            return site
        image, made = locate(members[0].image_url)[1], []
        for flavor, system in systems.items():
            made.append(flavors.flavor(flavor, system, place.cloud, self.notes))
            made[-1].image = own if (own := locate(system.image_url)[1]) != image else None
        workers = [system for system in members if system.worker] or members
        site.spec.credentials_secret_ref = sites.SecretReference(name=name)
        site.spec.driver = self._driver(where, place, members)
        site.spec.machines = sites.Machines(
            image=image,
            flavors=made,
            ssh_key_secret_ref=KeySecretReference(name=f"{self.cluster}-ssh"),
            labels={POOL_LABEL: self.cluster},
            golden_image=self._shared(where, "goldenImage", workers, lambda it: it.golden),
            when_idle="Suspend"
            if self._shared(where, "whenIdle", workers, lambda it: it.reuse)
            else "Destroy",
        )
        secrets = f"create the Secrets {name}, with the cloud's login, and {self.cluster}-ssh."
        self.notes.check(where, f"{secrets} Give it securityGroups that let SSH in.")
        return site

    def _driver(self, where: str, place: Place, members: Sequence[System]) -> Driver:
        network = self._shared(where, "the network", members, lambda it: it.network)
        zone = self._shared(where, "the zone", members, lambda it: it.zone)
        if place.cloud == "ec2":
            public = self._shared(where, "address", members, lambda it: it.public)
            ec2 = Ec2(region=place.address, address="Public" if public else "Private")
            if zone:
                self.notes.left_out(where, "the availability zone: the subnet sets it.")
            # The Infrastructure Manager writes vpc-ID.subnet-ID.
            return Driver(ec2=self._with(ec2, where, subnet=network and network.split(".")[-1]))
        openstack = OpenStack(auth_url=f"https://{place.address}")
        self.notes.check(where, "authURL is a guess from the image's URL.")
        if any(system.public for system in members):
            self.notes.left_out(where, "public addresses: Sluice allocates no floating IP.")
        return Driver(
            openstack=self._with(openstack, where, network=network, availabilityZone=zone)
        )

    def _with(self, settings: S, where: str, **values: str | None) -> S:
        for key, value in values.items():
            try:
                settings = type(settings).model_validate(settings.to_json() | {key: value})
            except pydantic.ValidationError:
                self.notes.left_out(where, f"the driver's {key}: the recipe gives no ID for it.")
        return settings

    def _shared(
        self, where: str, what: str, members: Sequence[System], value: Callable[[System], T]
    ) -> T:
        """Workers outnumber the front end, so the first of them decides."""
        ranked = sorted(members, key=lambda system: not system.worker)
        if len({value(system) for system in ranked}) > 1:
            text = f"{what} holds for the whole Site, and follows {ranked[0].name[:60]}."
            self.notes.check(where, text)
        return value(ranked[0])
