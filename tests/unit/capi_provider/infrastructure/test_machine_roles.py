"""What a SluiceMachine does with its roles."""

import types

import pytest

from capi_provider.hosts.playbooks import Agents
from capi_provider.infrastructure.machines import MachineReconciler
from sluice.core.control.reconciling import Problem
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.remote import ssh
from tests.unit import builders
from tests.unit.fake_api import FakeApi


async def nothing(*_, **__):
    pass


@pytest.fixture
def reconciler(tmp_path, monkeypatch):
    made = MachineReconciler(Runtime(FakeApi(), Scope()), Agents(tmp_path, 1), None)
    made.event = made.publish = nothing
    monkeypatch.setattr(ssh.Target, "of", nothing)
    return made


@pytest.fixture
def machine():
    made = builders.machine(chosen="a")
    made.metadata.namespace, made.spec.host.claim_id = "default", "0123456789ab"
    made.spec.bootstrap_roles, made.spec.cleaning_roles = ["driver"], ["wipe"]
    return made


async def test_the_claim_keeps_the_cleaning_roles_as_it_outlasts_the_machine(reconciler, machine):
    reconciler.api.put("hosts", builders.host("a").to_json())
    assert (await reconciler._hold_claim(machine)).spec.claim.cleaning_roles == ["wipe"]


def test_a_missing_role_is_reported(reconciler, machine):
    with pytest.raises(Problem, match="role driver") as caught:
        reconciler._require_roles(machine)
    assert caught.value.reason == "RoleMissing"


async def test_a_failed_role_fails_the_bootstrap(reconciler, machine):
    async def fake_ask(target, request):
        return {"state": "rolesFailed", "cause": f"{request['roles'][0]} failed"}

    reconciler._agents.ask, plan = fake_ask, types.SimpleNamespace(steps={})
    with pytest.raises(Problem, match=r"On Host a, driver failed\. Mend") as caught:
        await reconciler._bootstrap(machine, builders.host("a"), "claim", plan)
    assert caught.value.reason == "BootstrapFailed"
