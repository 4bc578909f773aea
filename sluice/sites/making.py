"""Takes an instance from its admission to its being configured, or to its failure.

Each stage is in the Host's spec before the request that it allows, so a new manager goes on where
the last one stopped.
"""

import contextlib
from typing import NoReturn

from capi_provider.hosts import ordering
from sluice.core import clock
from sluice.core.control.reconciling import Waiting
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources import base
from sluice.core.resources.amounts import Amounts
from sluice.core.resources.hosts import Host
from sluice.core.resources.instances import Failure, InstanceState, Record, Stage
from sluice.core.resources.kinds import Json
from sluice.core.resources.sites import Flavor
from sluice.sites import golden, hypervisors, places, resting, scopes, user_data
from sluice.sites.drivers import interface
from sluice.sites.drivers.interface import DriverError, Guest, Order
from sluice.sites.scopes import InstanceScope
from sluice.sites.user_data import Login

# How long one login waits for cloud-init.
_PATIENCE_SECONDS = 12
_PACKAGES_MODULE = "package_update_upgrade_install"
_SECURE_KEY = "ssh-ed25519 "


class Failed(Exception):
    def __init__(self, reason: str, message: str, *, rests: bool = True) -> None:
        """`rests` is false for what is wrong with the Host and not with its Site."""
        self.cause = Failure(reason=reason, message=message[: base.MAX_MESSAGE_LENGTH])
        self.rests = rests


async def advance(scope: InstanceScope) -> None:
    """Return once the instance is configured or has failed, and raise Waiting until then."""
    try:
        if scope.instance.record is None:
            await _admit(scope)
            if not scope.instance.configured:
                await _order(scope, None, first=True)
        if not scope.instance.configured:
            await _follow(scope)
    except Failed as failed:
        # First, so that whoever sees the Host fail does not ask this Site again.
        if failed.rests:
            await resting.begin(scope.reconciler.api, scope.site, failed.cause)
        await scope.write({"instance": {"failure": failed.cause.to_json()}})


async def _admit(scope: InstanceScope) -> None:
    site, link = scope.site, scope.link
    if site.deleting:
        raise Failed("SiteDeleting", f"Site {site.key.name} is being deleted.", rests=False)
    flavor, login = _flavor(scope), await _login(scope)
    try:
        guest = (await link.look(site, scope.instance.id)).guests.get(scope.instance.id)
    except DriverError as error:
        raise Failed(error.reason, str(error)) from None
    # A machine that is already there has lost its Host, and may be at work.
    found = guest is not None and not guest.unfinished
    recipe = user_data.recipe(scope.machines, flavor, login)
    image = None if found else await golden.find(scope, recipe)
    record = Record(
        owner=site.spec.owner_id or "",
        place=places.of(scope.driver, guest.hypervisor if guest else None),
        size=ordering.amounts_of_flavor(flavor),
        hourly_price=site.price_of(flavor),
        image=image or flavor.image or scope.machines.image,
        recipe=recipe,
        golden=image is not None,
        stage=Stage.CONFIGURED if found else Stage.ORDERED,
        since=clock.now(),
    )
    change: Json = {"user": user_data.ACCOUNT, "instance": {"record": record.to_json()}}
    if not found:
        change["hostKey"] = login.first_host_key(scope.instance.id)[1]
    async with link.admission:
        if duplicate := scope.duplicate():
            message = f"Host {duplicate.key} has this spec.instance.id. Give each Host its own."
            raise Failed("DuplicateID", message, rests=False)
        if not found:
            _require_room(scope, record.size)
        link.abandoned.pop(scope.instance.id, None)
        # If the answer is lost, the cache may not show a write that has happened.
        link.admitted[scope.host.key] = record.size
        await scope.write(change)
        del link.admitted[scope.host.key]


def _require_room(scope: InstanceScope, size: Amounts) -> None:
    site, unsure = scope.site, scope.link.admitted
    unsure.pop(scope.host.key, None)
    hosts = scope.reconciler.store.models(Host, site.key.namespace)
    waiting = {h.key for h in hosts if h.spec.instance and not h.spec.instance.record}
    for key in unsure.keys() - waiting:
        del unsure[key]
    used = ordering.used(site, (host for host in hosts if host.key not in waiting))
    if limit := site.spec.quota.exceeded_by(sum(unsure.values(), used + size)):
        raise Failed(
            resting.OVER_QUOTA,
            f"A machine of flavor {scope.instance.flavor} would take Site {site.key.name} past its "
            f"quota of {limit}. Raise spec.quota, or give machines back.",
        )


def _flavor(scope: InstanceScope) -> Flavor:
    flavor, record = scope.site.flavor(scope.instance.flavor), scope.instance.record
    if flavor is None or (record and record.size != ordering.amounts_of_flavor(flavor)):
        known = ", ".join(item.name for item in scope.machines.flavors)
        cause = "has changed its" if flavor else "has no"
        message = f"Site {scope.site.key.name} {cause} flavor {scope.instance.flavor}."
        raise Failed("UnknownFlavor", f"{message} Make a new Host, of: {known}.", rests=False)
    return flavor


async def _login(scope: InstanceScope) -> Login:
    try:
        return await Login.read(
            scope.reconciler.api, scope.host.key, scope.host.spec.ssh_key_secret_ref
        )
    except SshError as error:
        raise Failed(error.reason, str(error)) from None


async def _order(scope: InstanceScope, unfinished: Guest | None, *, first: bool = False) -> None:
    host, site, link, instance = scope.host, scope.site, scope.link, scope.instance
    flavor, record = _flavor(scope), scope.record
    packages = [] if record.golden else scope.machines.packages or []
    text = user_data.render(host.key.name, instance.id, await _login(scope), packages)
    name = user_data.host_name(host.key.name)
    order = Order(instance.id, name, flavor, record.image, text, instance.hypervisor)
    host.set_condition("Ready", False, "Creating", f"Site {site.key.name} is making the machine.")
    await scope.reconciler.publish(host)
    try:
        async with link.placement if scope.driver.libvirt else contextlib.nullcontext():
            closed = scope.hypervisors.closed(site) - {unfinished and unfinished.hypervisor}
            if instance.hypervisor in closed:
                message = f"Hypervisor {instance.hypervisor} is off or in use. See its Host."
                raise DriverError(interface.NO_CAPACITY, message)
            async with link.starting_up(site, instance.id, closed) as driver:
                await driver.create(order)
    except DriverError as error:
        if error.reason == interface.NO_CAPACITY:
            await _make_room(scope, flavor)
        link.abandon(instance.id)
        # Nothing was made, so there is nothing to wait for a cloud to list.
        if first and error.reason not in interface.UNCERTAIN and not scope.driver.libvirt:
            await scope.write({"instance": {"record": None}})
        # Or one lease that asks for too much would keep the Site shut to everyone.
        greedy = host.leased and error.reason == interface.NO_CAPACITY
        raise Failed(error.reason, str(error), rests=not greedy) from None
    await scope.enter(Stage.BOOTING)
    await scope.reconciler.event(host, "Created", f"Made from the image {record.image}.")


async def _make_room(scope: InstanceScope, flavor: Flavor) -> None:
    fitting = (
        item.name
        for item in hypervisors.of(scope.site)
        if scope.instance.hypervisor in (None, item.name)
        and item.cpus >= flavor.cpus
        and item.memory_mib >= flavor.memory_mib
    )
    if name := await scope.hypervisors.wake(scope.site, fitting):
        raise Waiting("WakingHypervisor", f"Hypervisor {name} is being switched on.", retry=3)


async def _follow(scope: InstanceScope) -> None:
    try:
        listing, guest = await scope.look()
    except DriverError as error:
        await _wait(scope, str(error))
    if guest is None:
        scope.require_answer(listing)
    if guest.unfinished if guest else scope.record.stage is Stage.ORDERED:
        # Not every cloud knows a repeated request, and it may not list the first one yet.
        if guest is None and scope.elapsed < scope.settle_seconds:
            message = "The answer to its order was lost. Waiting to see whether it was made."
            raise Waiting("Creating", message, retry=scopes.pause(scope.elapsed))
        if not scope.driver.libvirt:
            await scope.enter(Stage.ORDERED)
        await _order(scope, guest)
        await _wait(scope, "The provider is starting it.")
    if scope.record.stage is Stage.ORDERED:
        await scope.enter(Stage.BOOTING)
    ended = guest and guest.state in (InstanceState.FAILED, InstanceState.DESTROYING)
    if ended or (guest is None and scope.elapsed > max(scope.settle_seconds, scopes.RETRY_SECONDS)):
        message = "The provider failed or removed the machine as it started. See its own log."
        raise Failed("InstanceFailed", message)
    if guest is None or guest.state is not InstanceState.RUNNING:
        await _wait(scope, "The provider is starting it.")
    try:
        await _configure(scope)
    except SshError as error:
        await _wait(scope, str(error), error.reason)
    except DriverError as error:
        await _wait(scope, str(error))


async def _configure(scope: InstanceScope) -> None:
    host, ask, port = scope.host, scope.consoles.ask, scope.host.spec.port
    reply: Json = {}
    if scope.record.stage is Stage.BOOTING:
        candidate = scope.machines.golden_image and not scope.record.golden
        if candidate:
            reply = await ask(host, "await_cloud_init", _PATIENCE_SECONDS)
        else:
            reply = await ask(host, "finish_boot", _PATIENCE_SECONDS, port)
        if not reply["done"]:
            await _wait(scope, "cloud-init is at work.")
        await _report_errors(scope, " ".join(" ".join(reply["errors"]).split()))
        if not candidate or reply["errors"] or not await golden.elect(scope):
            await scope.enter(Stage.SECURING)
    if scope.record.stage is Stage.CAPTURING:
        await golden.capture(scope)
        await scope.enter(Stage.SECURING)
    # On a cloud, any process of the machine can read the user data, and so the first key.
    if not (host.spec.host_key or "").startswith(_SECURE_KEY):
        key = reply.get("hostKey") or (await ask(host, "make_key", port))["hostKey"]
        await scope.write({"hostKey": ssh.parse_host_key(key)})
    await ask(host, "retire_keys", port)
    await scope.enter(Stage.CONFIGURED)
    await resting.end(scope.reconciler.api, scope.site)
    await scope.reconciler.event(
        host, "Configured", "The machine is up, with a host key of its own."
    )


async def _report_errors(scope: InstanceScope, errors: str) -> None:
    """An image's own settings may fail in ways that do not matter here."""
    if _PACKAGES_MODULE in errors.replace("-", "_") and scope.machines.packages:
        message = f"cloud-init could not install the packages: {errors}"
        raise Failed("ConfigurationFailed", f"{message}. Correct spec.machines.packages.")
    if errors:
        await scope.reconciler.event(scope.host, "CloudInitErrors", errors, warning=True)


async def _wait(scope: InstanceScope, cause: str, reason: str = "") -> NoReturn:
    limit = scope.machines.boot_timeout_seconds
    if scope.elapsed < limit:
        # SSH's errors come and go while it boots, and each change of a condition is a write.
        shown = "Waiting for SSH." if reason else cause
        refused = reason == "AuthenticationFailed"
        pause = scopes.pause(scope.elapsed) * (3 if refused else 1)
        raise Waiting("Booting", f"The machine is booting. {shown}", retry=pause)
    if scope.record.golden and reason:
        scope.link.spoiled.add(scope.record.recipe)
    raise Failed(
        "BootTimedOut",
        f"The machine was not up after {limit} s. {cause} See that the image has cloud-init, "
        "sudo and python3, and that the manager can reach it, or raise bootTimeoutSeconds.",
    )
