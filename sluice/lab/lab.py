"""Brings the whole lab up and down."""

import concurrent.futures
import contextlib
import fcntl
import pathlib
import shutil
import sys
from collections.abc import Iterator

from sluice.core.errors import SluiceError
from sluice.lab import (
    bmcs,
    certificates,
    cgroups,
    cloud,
    cluster_api,
    commands,
    control_plane,
    hosts,
    kubectl,
    layout,
    network,
    pod_network,
    preflight,
    providers,
    registry,
    services,
)
from sluice.lab.build import containers, debian, libraries, programs

_LOCK = pathlib.Path("/run/lock") / layout.NAME
# Written last, so a lab without it was interrupted while it started.
_COMPLETE = layout.STATE / "complete"
_SUITE = layout.STATE / "suite"


def up(
    count: int | None = None, stock: int = 0, suite: str | None = None, *, bare: bool = False
) -> None:
    """Start the lab, or mend a running one. The last `stock` hosts have no packages installed."""
    if not 0 <= stock <= (count or layout.DEFAULT_HOSTS):
        raise SluiceError("--stock cannot exceed the number of hosts.")
    if suite not in (None, *debian.SUITES):
        raise SluiceError(f"--suite must be one of {', '.join(debian.SUITES)}.")
    preflight.check()
    with _locked():
        if is_up():
            _mend(count, suite, bare)
            return
        _remove()
        preflight.install_programs()
        try:
            _create(count or layout.DEFAULT_HOSTS, stock, suite or debian.SUITE, bare)
        except BaseException:
            # The logs stay, to show why.
            cgroups.remove()
            network.remove()
            raise


def down() -> None:
    preflight.require_root()
    with _locked():
        _remove()


def is_up() -> bool:
    return _COMPLETE.exists() and network.path().exists() and bool(cgroups.processes())


def require_up() -> None:
    preflight.require_root()
    if not is_up():
        raise SluiceError("The lab is down. Start it with `sluice lab up`.")


def status() -> dict[str, bool]:
    """Whether each part is running."""
    require_up()
    return {name: services.running(name) for name in services.names()}


def reimage(name: str, *, stock: bool) -> str:
    require_up()
    trees = debian.trees(_SUITE.read_text())
    return hosts.reimage(name, trees.stock if stock else trees.prepared, programs.kubernetes())


def _create(count: int, stock: int, suite: str, bare: bool) -> None:
    layout.STATE.mkdir(mode=0o700, parents=True)
    _SUITE.write_text(suite)
    if bare:
        layout.BARE.touch()
    # First, because a kernel without bridges should fail before the long builds.
    network.create(count)
    pod_network.route(count)
    libraries.add_to_path()
    # The other builds use one core at most, and often wait for the network.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(programs.cluster_api)
        kubernetes, trees, images = programs.kubernetes(), debian.trees(suite), containers.layout()
        simulator, coredns = debian.ipmi_simulator(trees), programs.coredns()
        extra = debian.extra_repository(trees, suite)
        managers = compiling.result()
    kubectl.PROGRAM.parent.mkdir()
    kubectl.PROGRAM.symlink_to(kubernetes / "kubectl")
    kubectl.PROGRAM.with_name("clusterctl").symlink_to(managers / "bin/clusterctl")
    certificates.create_authority()
    with commands.step(f"Starting {count} hosts"):
        hosts.create_shared()
        for index in range(count):
            hosts.boot(index, trees.prepared if index < count - stock else trees.stock, kubernetes)
        registry.start(trees, extra)
        bmcs.start(count, trees.servers, simulator)
    if not bare:
        with commands.step("Starting Kubernetes, Cluster API and Sluice"):
            control_plane.start(kubernetes, trees.servers)
            cluster_api.start(managers)
            cloud.install()
            providers.install()
            pod_network.start(coredns)
            providers.start()
    with commands.step("Checking the hosts"):
        registry.fill(images)
        for index in range(count):
            hosts.wait(index)
        services.wait_for_port("power", bmcs.SWITCH_PORT)
        if not bare:
            _register(count)
    _COMPLETE.write_text(str(count))


def _register(count: int) -> None:
    control_plane.wait_for_controllers()
    cluster_api.wait()
    hosts.register(count)
    services.wait_until_ready("manager", _hosts_available)


def _hosts_available() -> bool:
    """With a price each, so that they are claimed in the order of their names."""
    found = [host.get("status", {}) for host in kubectl.get("hosts")["items"]]
    return all(status.get("phase") == "Available" and "profile" in status for status in found)


def _mend(count: int | None, suite: str | None, bare: bool) -> None:
    if bare != layout.BARE.exists():
        has = "its own Kubernetes" if bare else "only hosts, for `sluice lab shell`"
        raise SluiceError(f"The lab is up with {has}. Run `sluice lab down` first.")
    if suite and suite != _SUITE.read_text():
        raise SluiceError(f"The lab is up with {_SUITE.read_text()}. Run `sluice lab down` first.")
    running = int(_COMPLETE.read_text())
    if count not in (None, running):
        raise SluiceError(f"The lab is up with {running} hosts. Run `sluice lab down` first.")
    for name in services.names():
        if not hosts.is_switched_off(name):
            services.resume(name)
    if bare:
        return
    services.wait_until_ready("kube-apiserver", lambda: kubectl.run("get", "--raw=/readyz"))
    cluster_api.wait()
    if sys.executable not in services.command("manager"):
        with commands.step("Switching the running lab to this installation of Sluice"):
            providers.install()
            providers.start()


def _remove() -> None:
    cgroups.remove()
    network.remove()
    for disk in (layout.SMALL_DISK, layout.STRICT_HOMES):
        if disk.is_mount():
            commands.run("umount", "--lazy", disk)
    if layout.STATE.exists():
        shutil.rmtree(layout.STATE)


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    _LOCK.parent.mkdir(exist_ok=True)
    with _LOCK.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SluiceError(
                "Another `sluice lab up` or `down` is running. Wait for it."
            ) from None
        yield
