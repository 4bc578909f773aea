import contextlib

import pytest

from sluice.core.errors import SluiceError
from tests.e2e import harness as h

pytest.register_assert_rewrite("tests.e2e.programs.teams")
from tests.e2e.programs import teams  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def labelled_namespace(demo_clusters):
    volumes = h.run("get", "pv", "--output=name")
    h.run("create", "namespace", teams.NAMESPACE)
    h.run("label", "namespace", teams.NAMESPACE, "sluice.dev/slurm=true")
    h.until("its service account", lambda: teams.run("get", "serviceaccount", "default"))
    yield
    h.run("delete", "namespace", teams.NAMESPACE, "--timeout=120s")
    h.until("its volumes to go", lambda: h.run("get", "pv", "--output=name") == volumes)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.failed:
        with contextlib.suppress(SluiceError):
            report.sections.append(("pods", teams.run("get", "pods,pvc,events", "--output=wide")))
            for name in teams.run("get", "pods", "--output=name").split():
                log = teams.run("logs", name, "--all-containers", "--ignore-errors", "--tail=40")
                report.sections.append((name, log))
    return report
