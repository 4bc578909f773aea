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


async def find(scope: InstanceScope, label: str) -> str | None:
    """The image to start from. Any trouble only costs time, as the stock image does as well."""
    if (
        scope.machines.golden_image
        and may_have_images(scope.site)
        and label not in scope.link.spoiled
    ):
        with contextlib.suppress(DriverError):
            image = await _listed(scope, label)
            return image.reference if image and image.ready else None
    return None


async def elect(scope: InstanceScope) -> bool:
    """Whether this machine is to give the image. If so, it is now in that stage."""
    link, site, label = scope.link, scope.site, scope.record.recipe
    failed_at, _ = link.failed_captures.get(label, (-_REST_SECONDS, ""))
    if time.monotonic() - failed_at < _REST_SECONDS or label in link.spoiled:
        return False
    login = await Login.read(scope.reconciler.api, site.key, scope.machines.ssh_key_secret_ref)
    async with link.admission:
        hosts = scope.reconciler.store.models(Host, site.key.namespace)
        if label not in wanted(site, login) or label in _capturing(records(site, hosts)):
            return False
        try:
            if await _listed(scope, label):
                return False
        except DriverError as error:
            await _give_up(scope, str(error))
            return False
        if not may_have_images(site):
            mark = {names.GOLDEN_IMAGES_ANNOTATION: "true"}
            await scope.reconciler.api.annotate(Site.KIND, site.key, mark)
        await scope.enter(Stage.CAPTURING)
    return True


async def capture(scope: InstanceScope) -> None:
    """Return once no image can still be read off the disk, as the machine's keys come next."""
    label, memory = scope.record.recipe, scope.memory
    busy = Waiting("Capturing", "A golden image is being taken.", retry=scopes.pause(scope.elapsed))
    image = await _listed(scope, label)
    if not (image and image.ready) and memory.captured_at is None:
        await scope.reconciler.show(scope.host, busy)
        await scope.consoles.ask(scope.host, "seal")
        if not await _request(scope):
            return
        image = await _listed(scope, label)
    if image and image.ready:
        scope.link.failed_captures.pop(label, None)
        await scope.reconciler.event(scope.host, "Captured", f"Took the golden image {label}.")
        return
    settled = time.monotonic() - (memory.captured_at or 0) > scope.settle_seconds
    # libvirt's capture has ended when its call has, and a cloud's goes on.
    coming = (
        image and not scope.driver.libvirt and scope.elapsed < scope.machines.boot_timeout_seconds
    )
    if coming or not settled:
        raise busy
    await (await scope.link.driver(scope.site)).delete_image(label)
    if label not in scope.link.failed_captures:
        await _give_up(scope, "The provider failed, or did not finish within bootTimeoutSeconds.")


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
    return [host.record for host in hosts if host.spec.site == site.key.name and host.record]


def _in_use(site: Site, hosts: Store) -> set[str]:
    found = records(site, hosts.models(Host, site.key.namespace))
    starting = (r for r in found if r.golden and r.stage in (Stage.ORDERED, Stage.BOOTING))
    return _capturing(found) | {record.recipe for record in starting}


def _capturing(found: Sequence[Record]) -> set[str]:
    return {record.recipe for record in found if record.stage is Stage.CAPTURING}


async def _request(scope: InstanceScope) -> bool:
    """Return whether an image may come of it."""
    scope.link.failed_captures.pop(scope.record.recipe, None)
    try:
        async with scope.link.changing(scope.site, scope.instance.id) as driver:
            await driver.capture(scope.instance.id, scope.record.recipe)
    except DriverError as error:
        await _give_up(scope, str(error))
        if error.reason not in interface.UNCERTAIN:
            return False
    scope.memory.captured_at = time.monotonic()
    return True


async def _listed(scope: InstanceScope, label: str) -> Image | None:
    images = await (await scope.link.driver(scope.site)).images()
    return next((image for image in images if image.label == label), None)


async def _give_up(scope: InstanceScope, cause: str) -> None:
    scope.link.failed_captures[scope.record.recipe] = time.monotonic(), cause
    await scope.reconciler.event(
        scope.host, "CaptureFailed", f"No golden image: {cause}", warning=True
    )
