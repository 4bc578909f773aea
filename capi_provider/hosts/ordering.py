"""What a Site's Hosts use, and the Host that asks it for one more machine."""

import secrets
import time
from collections.abc import Iterable

from sluice.core import clock, names
from sluice.core.resources.amounts import Amounts
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json
from sluice.core.resources.sites import Flavor, Site


def amounts_of_flavor(flavor: Flavor) -> Amounts:
    return Amounts(instances=1, cpus=flavor.cpus, memory_mib=flavor.memory_mib, gpus=flavor.gpus)


def amounts_of(site: Site, host: Host) -> Amounts:
    if instance := host.spec.instance:
        if instance.record:
            return instance.record.size
        flavor = None if instance.failure else site.flavor(instance.flavor)
        return amounts_of_flavor(flavor) if flavor else Amounts()
    facts, profile = host.status.facts, host.status.profile
    gpus = int(profile.number("gpus") or 0) if profile else 0
    cpus, memory = (facts.cpus, facts.memory_mib) if facts else (0, 0)
    return Amounts(instances=1, cpus=cpus, memory_mib=memory, gpus=gpus)


def used(site: Site, hosts: Iterable[Host]) -> Amounts:
    """`hosts` are of the Site's namespace."""
    own = (host for host in hosts if host.spec.site == site.key.name)
    return sum((amounts_of(site, host) for host in own), Amounts())


def is_open(site: Site) -> bool:
    """Whether it is worth asking for a machine now, quota aside."""
    resting = site.status.resting_until
    rested = not resting or clock.parse_time(resting) <= time.time()
    able = bool(site.spec.driver and site.spec.machines) and not site.deleting
    return able and rested and site.status.is_true("Ready") and not site.status.is_true("Paused")


def new_host(site: Site, flavor: Flavor, instance_id: str | None = None) -> Json:
    """Creating this makes the machine, and deleting it destroys the machine."""
    machines, instance_id = site.spec.machines, instance_id or secrets.token_hex(4)
    assert machines is not None
    labels = {**(machines.labels or {}), **(flavor.labels or {}), names.FLAVOR_LABEL: flavor.name}
    if shard := site.metadata.labels.get(names.WATCH_FILTER_LABEL):
        labels[names.WATCH_FILTER_LABEL] = shard
    name = f"{site.key.name.replace('.', '-')[:40]}-{instance_id[:12]}"
    return {
        "apiVersion": Host.KIND.api_version,
        "kind": Host.KIND.name,
        "metadata": {"name": name, "namespace": site.key.namespace, "labels": labels},
        "spec": {
            "site": site.key.name,
            "sshKeySecretRef": machines.ssh_key_secret_ref.to_json(),
            "instance": {"id": instance_id, "flavor": flavor.name},
        },
    }
