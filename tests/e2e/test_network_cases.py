"""Each case must end on every kind of Slurm site as it does on the real kubelet."""

import pytest

from tests.e2e.network import cases, worlds


@pytest.fixture(scope="module", autouse=True)
def site_server(demo_clusters):
    with worlds.site_server():
        yield


def check(placement, *, own_addresses=True):
    with worlds.peopled(placement, own_addresses=own_addresses) as world:
        found = world.answers()
    possible = {name: x[1] for name, x in cases.CASES.items() if own_addresses or not x[3]}
    wrong = {name: found[name] for name, expected in possible.items() if found[name] != expected}
    assert not wrong, str(wrong)


def test_on_the_kubelet():
    check({})


def test_on_a_built_cluster():
    check(worlds.SLURM)


def test_at_an_attached_site_with_no_route_to_the_cluster():
    with worlds.attached() as placement, worlds.no_route():
        check(placement)


def test_where_network_namespaces_are_switched_off():
    with worlds.no_network_namespaces():
        check(worlds.SLURM, own_addresses=False)
