"""A real manager makes machines in moto's EC2, and is killed as it does. No real cloud is used."""

import pytest

from capi_provider.hosts import ordering
from sluice.core.resources.hosts import Host
from sluice.core.resources.sites import Site
from sluice.lab import commands
from tests.e2e import lone_manager
from tests.support import own_network
from tests.unit.sluice.sites.clouds import moto_cloud
from tests.unit.sluice.sites.fake_site import PRIVATE_KEY


@pytest.fixture(scope="module", autouse=True)
def demo_clusters():
    """In place of the lab, a network with only loopback: the manager dials moto's addresses."""
    with own_network():
        yield


@pytest.fixture(autouse=True)
def declared_pool():
    """There is no lab to leave changed."""


@pytest.fixture(scope="module")
def cloud(demo_clusters):
    with moto_cloud.running() as running:
        yield running


@pytest.fixture(scope="module")
def manager(cloud, tmp_path_factory):
    with lone_manager.running(tmp_path_factory.mktemp("manager")) as running:
        running.create(_secret("key", {"ssh-privatekey": PRIVATE_KEY}))
        yield running
        print(commands.tail(running.log.read_text(), 40))


def _secret(name, data):
    entries = {entry: value.decode() for entry, value in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": entries}


def _site(manager, cloud, name, credentials=None, **machines):
    flavor = {"name": "small", "size": "t3.small", "cpus": 2, "memoryMiB": 2048}
    stock = {"image": cloud.image, "flavors": [flavor], "sshKeySecretRef": {"name": "key"}}
    spec = {"driver": {"ec2": cloud.settings().to_json()}, "machines": stock | machines}
    spec |= {"credentialsSecretRef": {"name": name}, "quota": {"instances": 1}}
    site = {"apiVersion": Site.KIND.api_version, "kind": "Site", "metadata": {"name": name}}
    manager.create(_secret(name, credentials or cloud.credentials), site | {"spec": spec})
    commands.wait_for(name, lambda: manager.get(Site, name).status.condition("Ready"))
    return manager.get(Site, name)


def _order(manager, site):
    body = ordering.new_host(site, site.spec.machines.flavors[0])
    manager.create(body)
    return body["metadata"]["name"]


def _await(manager, model, name, reason, type_="Ready"):
    def shown():
        found = manager.get(model, name).status.condition(type_)
        return found and found.reason == reason

    commands.wait_for(f"{name} to show {reason}", shown, 200)


def _kill_during_create(manager, cloud, *, arrives):
    moto, killed = cloud.proxy.application, []

    def fatal(environ, start_response):
        if cloud.proxy.seen[-1][0] != "RunInstances":
            return moto(environ, start_response)
        cloud.proxy.application = moto
        answer = (moto if arrives else moto_cloud.error(503, "Lost"))(environ, start_response)
        manager.kill()
        killed.append(True)
        return answer

    cloud.proxy.application = fatal
    return killed


@pytest.mark.parametrize(
    "arrives", [True, pytest.param(False, marks=[pytest.mark.slow, pytest.mark.promise])]
)
def test_killing_the_manager_during_a_create_leaves_exactly_one_machine(manager, cloud, arrives):
    site = _site(manager, cloud, f"killed-{arrives:d}")
    killed = _kill_during_create(manager, cloud, arrives=arrives)
    name = _order(manager, site)
    commands.wait_for("the manager's death", lambda: killed)
    assert manager.get(Host, name).spec.instance.record.stage == "Ordered"
    assert len(cloud.alive()) == arrives

    manager.start()
    _await(manager, Host, name, "Booting")
    commands.wait_for("an address", lambda: manager.get(Host, name).spec.address)
    [machine] = cloud.alive()
    assert manager.get(Host, name).spec.address == machine.private_ip

    extra = _order(manager, site)
    _await(manager, Host, extra, "QuotaExceeded")
    assert cloud.alive() == [machine]
    manager.kubectl("delete", "hosts,sites", "--all", "--timeout=60s")
    assert cloud.alive() == []


@pytest.mark.slow
@pytest.mark.parametrize("reason", ["LoginRefused", "ProviderFailed", "BootTimedOut"])
def test_a_failure_shows_as_a_condition_and_leaves_nothing(manager, cloud, reason):
    cloud.clear()
    wrong = {"AWS_SECRET_ACCESS_KEY": b"wrong"} if reason == "LoginRefused" else {}
    site = _site(manager, cloud, reason.lower(), cloud.credentials | wrong, bootTimeoutSeconds=3)
    if reason == "ProviderFailed":
        cloud.proxy.answers["RunInstances"] = moto_cloud.error(500, "InternalError")
    name = _order(manager, site)
    _await(manager, Host, name, reason)
    _await(manager, Site, site.key.name, reason, "Provisioning")
    assert manager.get(Host, name).status.phase == "SetAside"
    assert manager.get(Site, site.key.name).status.resting_until
    commands.wait_for("its destruction", lambda: not cloud.alive())
    manager.kubectl("delete", "hosts,sites", "--all", "--timeout=180s")
