"""Each pod in pod_cases/ must end up on Slurm as it does on the real kubelet."""

import concurrent.futures

import pytest

from tests.e2e import differential

CASES = differential.load()
# As many as the demo's Slurm runs at once, so that no case waits in its queue.
AT_ONCE = 12


@pytest.fixture(scope="module")
def outcomes(request, demo_clusters):
    chosen = [
        item.callspec.params["name"]
        for item in request.session.items
        if item.module is request.module
    ]
    with (
        differential.namespaces() as places,
        concurrent.futures.ThreadPoolExecutor(AT_ONCE) as pool,
    ):
        yield {name: pool.submit(differential.run, CASES[name], places) for name in chosen}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("name", CASES)
def test_both_sides_agree(name, outcomes):
    seen = outcomes[name].result()
    assert differential.meets(seen["kubelet"], CASES[name]["expect"]), seen["kubelet"]
    assert seen["slurm"] == seen["kubelet"]
