"""The files share one lab, in any order. A test that leaves it changed fails."""

import contextlib
import os
import random

import pytest

from sluice.core import shipped
from sluice.core.errors import SluiceError
from sluice.lab import commands, lab, services
from sluice.lab.build import cache, programs
from tests.e2e import harness as h
from tests.e2e import pool

pytest.register_assert_rewrite("tests.conformance", "tests.e2e.differential")
_CHANGING = ("story", "ends_lab")


def pytest_collection_modifyitems(items):
    if seed := os.environ.get("SLUICE_E2E_ORDER"):
        items.sort(key=lambda test: random.Random(f"{seed} {test.path.name}").random())
    items.sort(key=lambda test: bool(test.get_closest_marker("ends_lab")))


@pytest.fixture(scope="session")
def running_lab():
    # Fails rather than skips: a run without the real parts has tested nothing.
    lab.require_up()
    lab.up()


@pytest.fixture(scope="module", autouse=True)
def demo_clusters(running_lab, request):
    lab.require_up()
    h.run("apply", "--filename", shipped.EXAMPLES)
    pool.arrange()
    h.until_phase("hello", "Succeeded")
    before = pool.state()
    yield
    if request.node.get_closest_marker("ends_lab"):
        return
    lab.up()
    h.slurm("scancel --user=lab1; scancel --user=lab2")
    h.delete(
        "cronjobs,jobs,daemonsets,services,pvc,pv,deployments,pdb,pods,machinehealthchecks,machinedeployments,machines,secrets",
        "-A",
        "--selector=test=e2e",
    )
    h.delete("clusters", "--selector=test=e2e")
    assert h.admins_losses() == {}
    assert pool.lasting_state(before) == before, "This file has left the lab changed."


@pytest.fixture(autouse=True)
def declared_pool(demo_clusters, request):
    if marker := request.node.get_closest_marker("pool"):
        pool.arrange(**marker.kwargs)
    before = None if any(map(request.node.get_closest_marker, _CHANGING)) else pool.state()
    yield
    if before:
        assert pool.lasting_state(before) == before, "This test has left the lab changed."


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
        for name in ("manager", "vkubelet"):
            log = services.log_file(name).read_text()
            report.sections.append((name, commands.tail(log, 30)))
        report.sections.append(("resources", h.run("get", "sluice,machines,nodes", "-o", "wide")))
        with contextlib.suppress(SluiceError, IndexError):
            state = h.slurm("sinfo -N -o '%N %T %C %E'; squeue -o '%i %u %T %D %R'", timeout=20)
            report.sections.append(("Slurm", state))
    return report
