"""These files share the strict site, which stays until the lab goes."""

import pytest

from sluice.lab.strict import site
from tests.e2e.strict import centre


@pytest.fixture(scope="module", autouse=True)
def strict_site(demo_clusters):
    site.add()


@pytest.fixture(scope="module")
def attached(strict_site):
    """The robot's account as the SlurmBridge `strict`. Gives the spec that puts a pod there."""
    with centre.attached("strict") as where:
        yield where
