"""The tests run in file order on one lab. Each leaves the demo's clusters as it found them."""

import contextlib
import os
import pathlib

import pytest

from sluice.core.errors import SluiceError
from sluice.lab import commands, lab, layout
from sluice.lab.build import cache, programs
from tests.e2e import harness as h
from tests.e2e import haste, management

pytest.register_assert_rewrite("tests.conformance", "tests.e2e.differential")


def pytest_configure():
    if kubeconfig := os.environ.get("SLUICE_E2E_KUBECONFIG"):
        layout.KUBECONFIG = pathlib.Path(kubeconfig).resolve()


def pytest_collection_modifyitems(items):
    for test in () if management.is_own() else filter(management.needs_own, items):
        test.add_marker(pytest.mark.skip("It needs the lab's own management cluster."))


@pytest.fixture(scope="session")
def hasty_lab():
    # Fails rather than skips: a run without the real parts has tested nothing.
    lab.require_up()
    lab.up()
    if not management.is_own():
        management.hand_over_hosts()
    with haste.applied():
        yield


@pytest.fixture(scope="module", autouse=True)
def demo_clusters(hasty_lab):
    lab.require_up()
    h.run("apply", *management.examples())
    for deployment in h.items("machinedeployments"):
        metadata = deployment["metadata"]
        if size := metadata.get("annotations", {}).get("sluice.dev/initial-replicas"):
            h.scale(metadata["name"], size)
        h.settled(metadata["name"])
    yield
    if lab.is_up():
        lab.up()
        # So that the job of a failed test does not fail the next file too.
        h.slurm("scancel --user=lab1; scancel --user=lab2")
        h.delete(
            "cronjobs,jobs,daemonsets,services,pvc,pv,deployments,pdb,pods,machinehealthchecks,machinedeployments,machines,secrets",
            "-A",
            "--selector=test=e2e",
        )
        assert h.admins_losses() == {}


@pytest.fixture(scope="module")
def python():
    """The oldest that Sluice promises for hosts."""
    specs = ["python=3.9"]
    folder = cache.cached(
        "python", "Downloading Python 3.9", [specs], lambda f: programs.conda(specs, f)
    )
    return folder / "bin/python3.9"


@pytest.fixture
def lent_host():
    """A free Host, alone in a Site that lends it to team-b."""
    before = h.free_hosts()
    lending = {"namespaces": [{"name": "team-b", "quota": {"instances": 1}}], "hostSelector": {}}
    h.apply(h.thing("Site", "lender", "sluice.dev/v1alpha1", spec={"lending": lending}))
    h.patch("host", before[-1], {"spec": {"site": "lender"}})
    yield before[-1]
    h.delete("hostleases", "--namespace=team-b", "--field-selector=metadata.name=box")
    h.until("the Hosts to be free", lambda: h.free_hosts() == before)
    h.patch("host", before[-1], {"spec": {"site": None}})
    h.run("delete", "site", "lender", "--timeout=30s")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.failed and lab.is_up():
        for name, log in management.logs().items():
            report.sections.append((name, commands.tail(log, 30)))
        report.sections.append(("resources", h.run("get", "sluice,machines,nodes", "-o", "wide")))
        with contextlib.suppress(SluiceError, IndexError):
            state = h.slurm("sinfo -N -o '%N %T %C %E'; squeue -o '%i %u %T %D %R'", timeout=20)
            report.sections.append(("Slurm", state))
    return report
