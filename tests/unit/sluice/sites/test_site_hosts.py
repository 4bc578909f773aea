"""How choosing, moves, views and the command line treat instances, leases and hypervisors."""

import pytest

from capi_provider.infrastructure import choosing
from sluice.core import names
from sluice.core.control.reconciling import Problem
from sluice.core.errors import SluiceError
from sluice.core.remote import ssh
from sluice.core.resources.kinds import Key
from sluice.doctor import sites as doctor
from sluice.moves import requests, views
from sluice.moves.snapshots import Snapshot
from sluice.registration import removing
from tests.unit.builders import host, machine
from tests.unit.sluice.sites.fake_site import LOAN, FakeSite

INSTANCE = {"site": "s", "instance": {"id": "0123abcd", "flavor": "small"}}
ASLEEP = {"site": "s", "instance": INSTANCE["instance"] | {"suspended": True}}
HYPERVISOR = {names.HYPERVISOR_ANNOTATION: "s"}


def _choose(*hosts, chooser=None):
    chooser = chooser or machine()
    return choosing.Pool(hosts, [chooser]).choose(chooser).key.name


def test_a_machine_wakes_a_suspended_instance_but_takes_no_hypervisor_or_loan():
    taken = [host("a", annotations=HYPERVISOR), host("b", "Off", claim=LOAN, **ASLEEP)]
    assert _choose(*taken, host("c", "Off", **ASLEEP)) == "c"
    with pytest.raises(Problem, match="1 kept as a hypervisor, 1 leased"):
        _choose(*taken)


def test_a_borrower_cannot_block_a_host_by_taking_its_name():
    assert _choose(host("a"), host("b", "Claimed", hostname="a", claim=LOAN, **INSTANCE)) == "a"


def test_a_controller_takes_a_balancers_machine_last():
    hosts = host("a", labels={names.MADE_BY_LABEL: "b"}, **INSTANCE), host("b")
    assert _choose(*hosts) == "a"
    assert _choose(*hosts, chooser=machine(starved_controller=True)) == "b"


async def test_a_lent_host_is_shown_as_such_and_neither_moved_nor_removed():
    lent = host("a", "Claimed", claim=LOAN)
    pool = Snapshot({"a": lent.to_json()}, {}, {}, {}, {})
    [view] = await views.describe(None, pool)
    assert (view.side, view.lease, view.waiting_for) == ("Lease", "team/work", None)
    assert "lent to lease team/work" in pool.objection(lent, None)
    assert "sluice lease release" in removing.objection(lent)
    assert "kubectl delete host" in removing.objection(host("b", **INSTANCE))


async def test_the_command_line_suspends_an_instance_and_dials_no_empty_address(monkeypatch):
    world = FakeSite(monkeypatch)
    world.order()
    with pytest.raises(SluiceError, match="no address yet"):
        await ssh.Target.of(world.api, world.host())
    await requests.switch(world.api, Key("default", "h"), online=False)
    await world.settle(8)
    assert world.guest().state == "Suspended"


async def test_the_doctor_finds_a_machine_whose_balancer_is_gone(monkeypatch):
    world = FakeSite(monkeypatch)
    await world.settle(1)
    hosts = [host("a", labels={names.MADE_BY_LABEL: "b"}, **INSTANCE)]
    assert "ordered a is gone" in doctor.findings(world.site(), hosts)[0].problem
    assert doctor.findings(world.site(), hosts, {Key("default", "b")})[0].verdict == "ok"
