"""The proof that a machine would wake, on a made-up /sys and with a fake ethtool."""

import pytest

from capi_provider.hosts.power.drivers import Endpoint, PowerError
from capi_provider.hosts.power.wake_on_lan import WakeOnLan
from sluice.agent import cards
from tests.unit.profiler import made_up_machines as made_up

MAC = "00:00:5e:00:53:01"
OTHER = "00:00:5e:00:53:02"
BONDED = {"bond0/address": OTHER, "eth0/address": OTHER, "eth0/bonding_slave/perm_hwaddr": MAC}


@pytest.mark.parametrize(
    ("files", "supported", "armed", "obstacle"),
    [
        ({"br0/address": MAC, "eth0/address": MAC}, "pumbg", "g", ""),
        (BONDED, "pumbg", "ug", ""),
        ({"eth0/address": OTHER}, "pumbg", "g", "no network card"),
        ({"eth0/address": MAC}, "pumbg", "d", "ethtool -s eth0 wol g"),
        ({"eth0/address": MAC}, "d", "d", "has no Wake-on-LAN"),
        ({"eth0/address": MAC}, None, None, "lacks ethtool"),
    ],
)
def test_the_card_must_be_the_machines_own_and_armed(
    tmp_path, monkeypatch, files, supported, armed, obstacle
):
    made_up.write(tmp_path, files)
    if supported:
        report = f"\tSupports Wake-on: {supported}\n\tWake-on: {armed}"
        (tmp_path / "ethtool").write_text(f"#!/bin/sh\n[ $1 = eth0 ] && echo '{report}'\n")
        (tmp_path / "ethtool").chmod(0o755)
    monkeypatch.setattr(cards, "_DEVICES", tmp_path)
    monkeypatch.setattr(cards, "_PATH", str(tmp_path))
    found = cards.check_card(MAC)
    assert obstacle in found and bool(found) == bool(obstacle)


@pytest.mark.parametrize(("failing", "sends"), [("check_card", False), ("await_packet", True)])
async def test_packets_go_out_only_for_the_machines_own_card_and_must_arrive(failing, sends):
    card, sent = WakeOnLan(Endpoint(f"wol://127.0.0.1?mac={MAC}")), []

    async def fake_send(command):
        sent.append(command)

    async def fake_machine(source):
        return {"obstacle": "it fails" if f"{failing}('{MAC}')" in source else ""}

    card.send = fake_send
    with pytest.raises(PowerError, match="might not wake: it fails"):
        await card.rehearse(fake_machine)
    assert bool(sent) == sends
