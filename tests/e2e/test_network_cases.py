"""Each case must end on every kind of Slurm site as it does on the real kubelet."""

import pytest

from tests.e2e.network import worlds


@pytest.fixture(scope="module", autouse=True)
def site_server(demo_clusters):
    with worlds.site_server():
        yield


def test_on_the_kubelet():
    worlds.check({})


def test_on_a_built_cluster():
    worlds.check(worlds.SLURM)


def test_at_an_attached_site_with_no_route_to_the_cluster():
    with worlds.attached() as placement, worlds.no_route():
        worlds.check(placement)


def test_where_network_namespaces_are_switched_off():
    with worlds.no_network_namespaces():
        worlds.check(worlds.SLURM, own_addresses=False)
