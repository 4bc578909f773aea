"""What the tunnels' program asks of a host's firewall and package manager, which are fakes."""

import json
import subprocess

import pytest

from sluice.agent import system
from sluice.agent.mesh import firewall, network, packages, records

PLAN = {"address": "10.0.0.1", "port": 51820}
PORT, DEVICE = ("work", "port", "51820/udp"), ("work", "interface", "sluice-wg")


class FakeFirewalld:
    def __init__(self):
        self.running, self.permanent = set(), set()

    def run(self, program, *words, **_):
        answer = {
            "ip": lambda _: json.dumps([{"ifname": "sluice-wg"}, {"ifname": "eth0"}]),
            "systemctl": lambda _: "",
            "firewall-cmd": self._answer,
        }[program](words)
        return subprocess.CompletedProcess(words, answer is None, answer or "", "")

    def _answer(self, words):
        if words == ("--get-zone-of-interface=eth0",):
            return "work\n"
        state = self.permanent if "--permanent" in words else self.running
        if words[-1] == "--list-all":
            return " ".join(value for _, _, value in state)
        request, _, value = words[-1].removeprefix("--").partition("=")
        verb, kind = request.split("-")
        item = words[-2].removeprefix("--zone="), kind, value
        if verb == "query":
            return "yes" if item in state else None
        (state.add if verb == "add" else state.remove)(item)
        return "success"


@pytest.fixture
def fake(tmp_path, monkeypatch):
    fake = FakeFirewalld()
    monkeypatch.setattr(records, "OPENINGS", tmp_path / "firewall.json")
    monkeypatch.setattr(system, "run", fake.run)
    monkeypatch.setattr(network, "run", lambda *argv: fake.run(*argv).stdout)
    return fake


def test_the_hosts_own_zone_is_opened_also_after_a_reload_and_closed_again(fake):
    firewall.admit(PLAN | {"port": 7})
    firewall.admit(PLAN)
    assert fake.running == {PORT, DEVICE}
    fake.running.clear()
    firewall.admit(PLAN)
    assert (fake.running, fake.permanent) == ({PORT, DEVICE}, set())
    firewall.remove()
    assert fake.running == set()


@pytest.mark.parametrize("when", ["before", "since"])
def test_a_port_that_the_admin_has_opened_stays_open(fake, when):
    (fake.running if when == "before" else fake.permanent).add(PORT)
    firewall.admit(PLAN)
    firewall.remove()
    assert fake.running == {PORT}


@pytest.mark.parametrize(("apt", "guard"), [(True, "--no-remove"), (False, "obsoletes=False")])
def test_the_install_may_remove_no_package(monkeypatch, apt, guard):
    scripts = []
    monkeypatch.setattr(packages.shutil, "which", lambda _: apt)
    monkeypatch.setattr(system, "run", lambda *argv, **_: scripts.append(argv[-1]))
    packages._install(["wireguard-tools"])
    assert guard in scripts[0]
