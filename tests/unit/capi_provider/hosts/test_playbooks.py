"""The real ansible-runner and ssh, against a server on loopback and a fake agent."""

import contextlib

import pytest

from capi_provider.hosts.playbooks import Agents
from sluice.core.remote.logins import SshError


@pytest.fixture
def agents(tmp_path):
    with contextlib.closing(Agents(tmp_path / "work", 1)) as made:
        yield made


async def test_a_request_arrives_as_it_is_and_no_key_stays(
    agents, ssh_server, fake_agent, tmp_path
):
    request = {"action": "anything", "text": "{{ 1 + 1 }} é"}
    assert (await agents.ask(ssh_server.target(), request))["request"] == request
    assert list((tmp_path / "work").iterdir()) == []


async def test_the_agents_complaint_is_passed_on(agents, ssh_server, fake_agent):
    with pytest.raises(SshError, match="the disk is full") as caught:
        await agents.ask(ssh_server.target(), {"complaint": "the disk is full"})
    assert caught.value.reason == "AgentFailed"
