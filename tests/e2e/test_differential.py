"""Each pod in pod_cases/ must end up on Slurm as it does on the real kubelet."""

import pytest

from tests.e2e import differential


@pytest.fixture(scope="module")
def outcomes(request, demo_clusters):
    with differential.running(request, differential.SLURM) as futures:
        yield futures


@pytest.mark.parametrize("case", differential.load())
def test_both_sides_agree(case, outcomes):
    differential.check(case, outcomes)
