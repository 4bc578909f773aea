"""Golden images: taken of the first configured machine, before it has a secret of its own."""

import contextlib
import time
from collections.abc import Sequence

from sluice.core import names
from sluice.core.control.caching import Store
from sluice.core.control.reconciling import Waiting
from sluice.core.resources.hosts import Host
from sluice.core.resources.instances import Record, Stage
from sluice.core.resources.sites import Site
from sluice.sites import scopes, user_data
from sluice.sites.drivers import interface
from sluice.sites.drivers.interface import DriverError, Image
from sluice.sites.links import Link
from sluice.sites.scopes import InstanceScope
from sluice.sites.user_data import Login

# After a failure, machines are not held up by another attempt for this long.
_REST_SECONDS = 1800


def may_have_images(site: Site) -> bool:
    return names.GOLDEN_IMAGES_ANNOTATION in site.metadata.annotations


def wanted(site: Site, login: Login) -> set[str]:
    machines = site.spec.machines
    if machines is None or not machines.golden_image or site.deleting:
        return set()
    return {user_data.recipe(machines, flavor, login) for flavor in machines.flavors}


async def find(case: InstanceScope, label: str) -> str | None:
    """The image to start from. Any trouble only costs time, as the stock image does as well."""
    if case.machines.golden_image and may_have_images(case.site) and label not in case.link.spoiled:
        with contextlib.suppress(DriverError):
            image = await _listed(case, label)
            return image.reference if image and image.ready else None
    return None


async def elect(case: InstanceScope) -> bool:
    """Whether this machine is to give the image. If so, it is now in that stage."""
    link, site, label = case.link, case.site, case.record.recipe
    failed_at, _ = link.failed_captures.get(label, (-_REST_SECONDS, ""))
    if time.monotonic() - failed_at < _REST_SECONDS or label in link.spoiled:
        return False
    login = await Login.read(case.owner.api, site.key, case.machines.ssh_key_secret_ref)
    async with link.admission:
        hosts = case.owner.store.models(Host, site.key.namespace)
        if label not in wanted(site, login) or label in _capturing(records(site, hosts)):
            return False
        try:
            if await _listed(case, label):
                return False
        except DriverError as error:
            await _give_up(case, str(error))
            return False
        if not may_have_images(site):
            mark = {"metadata": {"annotations": {names.GOLDEN_IMAGES_ANNOTATION: "true"}}}
            await case.owner.api.patch(Site.KIND, site.key, mark)
        await case.enter(Stage.CAPTURING)
    return True


async def capture(case: InstanceScope) -> None:
    """Return once no image can still be read off the disk, as the machine's keys come next."""
    label, memory = case.record.recipe, case.memory
    busy = Waiting("Capturing", "A golden image is being taken.", retry=scopes.pause(case.elapsed))
    image = await _listed(case, label)
    if not (image and image.ready) and memory.captured_at is None:
        case.host.set_condition("Ready", False, busy.reason, busy.message)
        await case.owner.publish(case.host)
        await case.consoles.ask(case.host, "seal")
        if not await _request(case):
            return
        image = await _listed(case, label)
    if image and image.ready:
        case.link.failed_captures.pop(label, None)
        await case.owner.event(case.host, "Captured", f"Took the golden image {label}.")
        return
    settled = time.monotonic() - (memory.captured_at or 0) > case.settle_seconds
    # libvirt's capture has ended when its call has, and a cloud's goes on.
    coming = image and not case.driver.libvirt and case.elapsed < case.machines.boot_timeout_seconds
    if coming or not settled:
        raise busy
    await (await case.link.driver(case.site)).delete_image(label)
    if label not in case.link.failed_captures:
        await _give_up(case, "The provider failed, or did not finish within bootTimeoutSeconds.")


async def tidy(site: Site, link: Link, keep: set[str], hosts: Store) -> list[Image]:
    """Delete the images that are old, broken or cut short, and return the others."""
    driver, left = await link.driver(site), []
    # Or a capture could end between the listing and the look at who is capturing.
    before = _in_use(site, hosts)
    for image in await driver.images():
        good = image.ready and image.label in keep - link.spoiled
        in_use = image.label in before | _in_use(site, hosts)
        if good or in_use or not await driver.delete_image(image.label):
            left.append(image)
    link.spoiled &= {image.label for image in left}
    return left


def records(site: Site, hosts: Sequence[Host]) -> list[Record]:
    instances = (host.spec.instance for host in hosts if host.spec.site == site.key.name)
    return [item.record for item in instances if item and item.record]


def _in_use(site: Site, hosts: Store) -> set[str]:
    found = records(site, hosts.models(Host, site.key.namespace))
    starting = (r for r in found if r.golden and r.stage in (Stage.ORDERED, Stage.BOOTING))
    return _capturing(found) | {record.recipe for record in starting}


def _capturing(found: Sequence[Record]) -> set[str]:
    return {record.recipe for record in found if record.stage is Stage.CAPTURING}


async def _request(case: InstanceScope) -> bool:
    """Return whether an image may come of it."""
    case.link.failed_captures.pop(case.record.recipe, None)
    try:
        async with case.link.changing(case.site, case.instance.id) as driver:
            await driver.capture(case.instance.id, case.record.recipe)
    except DriverError as error:
        await _give_up(case, str(error))
        if error.reason not in (interface.UNREACHABLE, interface.FAILED):
            return False
    case.memory.captured_at = time.monotonic()
    return True


async def _listed(case: InstanceScope, label: str) -> Image | None:
    images = await (await case.link.driver(case.site)).images()
    return next((image for image in images if image.label == label), None)


async def _give_up(case: InstanceScope, cause: str) -> None:
    case.link.failed_captures[case.record.recipe] = time.monotonic(), cause
    await case.owner.event(case.host, "CaptureFailed", f"No golden image: {cause}", warning=True)
