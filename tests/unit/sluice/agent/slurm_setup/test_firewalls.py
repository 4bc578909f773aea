import ipaddress
import json
import random

import pytest

from sluice.agent import firewalld
from sluice.agent.slurm_setup import filters, firewalls
from sluice.agent.slurm_setup.orders import Order, Refusal

NODE = Order("Compute", controllers=["10.1.0.5"], ports=["6818"])
UFW = "*filter\n:INPUT DROP [0:0]\n:ufw-user-input - [0:0]\n"
RHEL = "*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -j REJECT --reject-with icmp-host-prohibited\n"
DROPS = "type filter hook input priority filter; policy drop;"
ACCEPTS = DROPS.replace("drop", "accept")


def table(*lines, name="inet site"):
    return "\n".join([f"table {name} {{\n\tchain in {{", *(f"\t\t{x}" for x in lines), "\t}\n}\n"])


@pytest.fixture(autouse=True)
def networks(machine):
    addresses = [("10.1.0.7", 24, "global"), ("11.0.0.7", 24, "global"), ("127.0.0.1", 8, "host")]
    keys = ("local", "prefixlen", "scope")
    links = [{"addr_info": [dict(zip(keys, item, strict=True))]} for item in addresses]
    machine.says("ip", json.dumps(links))


@pytest.fixture
def fake_firewalld(machine, monkeypatch):
    """Keeps each zone's rules in a file, as lines."""
    zone = machine.write("zones/public.xml", "the admin's rule\n")
    running = machine.write("running", "the admin's running rule\n")
    monkeypatch.setattr(firewalld, "ZONES", zone.parent)
    machine.program("systemctl")
    machine.says("ss", "LISTEN 0 128 0.0.0.0:27017 0.0.0.0:*\n")
    script = f"""PATH=/usr/bin:/bin file={running}
    case "$*" in *--permanent*) file={zone} ;; esac
    for word; do case $word in
      --get-*) echo public ;;
      --list-rich-rules) cat $file ;;
      --add-rich-rule=*) echo "${{word#*=}}" >>$file ;;
      --remove-rich-rule=*) rest=$(grep -vxF "${{word#*=}}" $file); echo "$rest" >$file ;;
    esac; done"""
    machine.program("firewall-cmd", script)
    return zone, running


@pytest.mark.parametrize(
    ("program", "rules", "blocker"),
    [
        ("iptables-save", UFW, "ufw"),
        ("iptables-save", UFW + "-A ufw-user-input -s 10.1.0.0/25 -j ACCEPT\n", "ufw"),
        ("iptables-save", UFW + "-A ufw-user-input -s 10.0.0.0/8 -j ACCEPT\n", None),
        ("iptables-save", RHEL, "iptables"),
        ("iptables-save", ":INPUT ACCEPT\n:FORWARD DROP\n-A INPUT -s 10.9.9.9/32 -j DROP\n", None),
        ("nft", table(DROPS, "tcp dport 22 accept"), "the nftables table site"),
        ("nft", table(ACCEPTS, "counter packets 1 bytes 2 drop"), "the nftables table site"),
        ("nft", table(DROPS, 'ip saddr { 10.1.0.0/24, 10.2.0.1 } accept comment "ours"'), None),
        ("nft", table(ACCEPTS, "ct state invalid drop"), None),
        ("nft", table(DROPS, name="ip6 site"), None),
        ("nft", table(DROPS.replace("input", "forward")), None),
    ],
)
def test_another_firewall_is_refused_unless_it_admits_the_cluster(machine, program, rules, blocker):
    machine.says(program, rules)
    firewalls.check(Order("Compute", firewall=False))
    if blocker:
        with pytest.raises(Refusal, match=rf"firewall, {blocker}, would.* from 10\.1\.0\.0/24"):
            firewalls.check(NODE)
    else:
        firewalls.check(NODE)


def test_firewalld_opens_to_the_cluster_only_and_never_a_port_in_use(machine, fake_firewalld):
    firewalls.open_ports(NODE)
    permanent, running = (file.read_text().splitlines()[1:] for file in fake_firewalld)
    assert permanent == running
    assert all('source address="10.1.0.0/24"' in rule for rule in running)
    ports = {rule.split('port="')[1].split('"')[0] for rule in running}
    assert {"6818", "20000-27016", "27018-29999"} <= ports
    assert not any("--reload" in call for call in machine.calls())


@pytest.mark.parametrize("added", ["", "the admin's later rule\n"])
def test_cleaning_closes_only_what_sluice_opened(machine, fake_firewalld, added):
    wanted = [file.read_text() + added for file in fake_firewalld]
    firewalls.open_ports(Order("Controller", ports=["6817"]))
    for file in fake_firewalld:
        file.write_text(file.read_text() + added)
    assert (len(machine.undo()), machine.undo()) == (2, [])
    assert [file.read_text() for file in fake_firewalld] == wanted


def test_a_routed_cluster_must_name_its_networks(fake_firewalld):
    with pytest.raises(Refusal, match="clusterNetworks"):
        firewalls.check(Order("Compute", controllers=["10.2.0.5"]))
    firewalls.check(Order("Compute", controllers=["10.2.0.5"], networks=["10.0.0.0/8"]))


@pytest.mark.parametrize("seed", range(20))
def test_ranges_and_admitted_networks_are_exact(seed):
    chance = random.Random(seed)
    ports = chance.sample(range(1, 40), chance.randrange(39))
    ends = [list(map(int, item.split("-"))) for item in firewalls.ranges(ports)]
    assert [port for end in ends for port in range(end[0], end[-1] + 1)] == sorted(ports)
    ours, allowed = (
        ipaddress.ip_network((f"10.0.{chance.randrange(4)}.0", chance.randrange(21, 26)), False)
        for _ in range(2)
    )
    rules = table(DROPS, f"ip saddr {allowed} accept")
    assert bool(filters.nftables_blocker(rules, ours)) != ours.subnet_of(allowed)
