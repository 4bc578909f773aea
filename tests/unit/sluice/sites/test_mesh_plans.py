"""Who gets a tunnel to whom, and what a host makes of a plan with gaps."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluice.agent.mesh import records
from sluice.core.resources.sites import Site
from sluice.sites.mesh import planning
from tests.unit.sluice.sites.mesh_members import PUBLIC, key, member


def sites(**specs):
    bodies = ({"metadata": {"name": name}, "spec": spec} for name, spec in specs.items())
    return {body["metadata"]["name"]: Site.model_validate(body) for body in bodies}


SITES = sites(
    room={}, annex={}, cloud={"wireguard": {}}, far={"wireguard": {"port": 7, "mtu": 1300}}
)


def peers_of(host, hosts, sites=SITES):
    plan = planning.plan(host, hosts, sites)
    return [peer.name for peer in plan.peers] if plan else []


TRAITS = st.fixed_dictionaries(
    {
        "site": st.sampled_from([None, "unknown", *SITES]),
        "cluster": st.sampled_from(["hpc", "hpc", "other", ""]),
        "keyed": st.booleans(),
        "address": st.sampled_from([None, None, None, "10.9.9.9", "fd00::1"]),
        "lease": st.sampled_from([None, None, None, "team/lease"]),
        "released": st.booleans(),
    }
)
POOLS = st.lists(TRAITS, max_size=7).map(lambda all_: [member(i, **t) for i, t in enumerate(all_)])


@given(POOLS)
def test_tunnels_are_mutual_and_join_exactly_one_clusters_hosts_across_a_protected_border(hosts):
    peers = {host.key.name: peers_of(host, hosts) for host in hosts}
    for one in hosts:
        for other in hosts:
            claims, places = (one.spec.claim, other.spec.claim), {one.spec.site, other.spec.site}
            together = claims[0].cluster == claims[1].cluster != ""
            border = len(places) == 2 and bool(places & {"cloud", "far"})
            wanted = together and border and not any(claim.lease for claim in claims)
            assert (other.key.name in peers[one.key.name]) == wanted


@pytest.mark.parametrize(
    ("places", "addresses", "tunnelled"),
    [
        ((None, "room"), (None, PUBLIC[0]), True),
        (("room", None), (None, PUBLIC[0]), True),
        (("aws", "aws"), PUBLIC, True),
        (("room", "room"), PUBLIC, False),
        ((None, "campus"), (None, PUBLIC[0]), False),
        ((None, "room"), (None, None), False),
    ],
)
def test_traffic_to_a_public_address_is_tunnelled_unasked(places, addresses, tunnelled):
    ec2 = {"ec2": {"region": "eu-west-1", "address": "Public"}}
    known = sites(room={}, aws={"driver": ec2}, campus={"trustedNetwork": True})
    hosts = [member(i, places[i], address=addresses[i], encryptPublic=i == 1) for i in (0, 1)]
    plans = [planning.plan(host, hosts, known) for host in hosts]
    assert [plan and plan.request()["mtu"] for plan in plans] == [1420 if tunnelled else None] * 2


def test_hosts_that_were_claimed_without_that_wish_keep_their_way_to_each_other():
    hosts = [member(0, None), member(1, "room", address=PUBLIC[0])]
    assert [peers_of(host, hosts) for host in hosts] == [[], []]


@given(POOLS)
def test_a_request_has_no_address_twice_and_does_not_depend_on_order(hosts):
    for host in hosts:
        if plan := planning.plan(host, hosts, SITES):
            request = plan.request()
            addresses = [
                item["address"] for item in (request, *request["peers"]) if item["address"]
            ]
            assert len(addresses) == len(set(addresses)) and "fd00::1" not in addresses
            assert all(
                peer["address"] and peer["endpoint"] for peer in request["peers"] if peer["key"]
            )
            assert planning.plan(host, reversed(hosts), SITES).request() == request


@given(POOLS)
def test_nothing_is_planned_where_no_site_has_wireguard(hosts):
    assert not any(planning.plan(host, hosts, sites(cloud={}, far={})) for host in hosts)


def test_a_request_has_each_sites_port_and_the_smallest_mtu():
    hosts = [member(1, None), member(2, "far"), member(3, "cloud", endpoint="203.0.113.7")]
    request = planning.plan(hosts[0], hosts, SITES).request()
    assert (request["port"], request["mtu"]) == (51820, 1300)
    assert [(peer["address"], peer["endpoint"], peer["key"]) for peer in request["peers"]] == [
        ("10.0.0.2", "10.0.0.2:7", key(2)),
        ("10.0.0.3", "203.0.113.7:51820", key(3)),
    ]


def test_an_earlier_claims_key_is_not_trusted_nor_is_a_quarantined_host():
    hosts = [member(1, "room"), member(2, "far"), member(3, "far", quarantine="dirty")]
    hosts[1].spec.claim.id = "newclaim"
    assert [peer.key for peer in planning.plan(hosts[0], hosts, SITES).peers] == [None]


def test_deleting_a_site_keeps_its_tunnels_and_only_editing_it_ends_them():
    hosts = [member(1, "room"), member(2, "far")]
    hosts[1].status.mesh.settings = SITES["far"].spec.wireguard
    assert peers_of(hosts[0], hosts, {}) == ["h2"]
    assert peers_of(hosts[0], hosts, sites(far={})) == []


@pytest.mark.parametrize(
    ("traits", "reason"),
    [
        ({"address": "10.0.0.1"}, "AddressShared"),
        ({"address": "fd00::2"}, "UnusableAddress"),
        ({"address": "127.0.0.1"}, "UnusableAddress"),
        *(
            ({"endpoint": text}, "InvalidEndpoint")
            for text in (
                "",
                "gate.example.org",
                "1.2.3.4:0",
                "1.2.3.4:65536",
                "1.2.3",
                "1.2.3.4 up",
            )
        ),
    ],
)
def test_a_faulty_host_is_told_why_and_reaches_no_peers_configuration(traits, reason):
    hosts = [member(1, "far"), member(2, "far", **traits), member(3, "room")]
    assert planning.plan(hosts[1], hosts, SITES).me.fault.reason == reason
    entry = planning.plan(hosts[2], hosts, SITES).request()["peers"][1]
    assert entry == {"claim": "claim002", "address": None, "key": None, "endpoint": None}


@given(st.ip_addresses(), st.none() | st.integers(1, 65535), st.sampled_from(["", " ", "\r\n"]))
def test_an_endpoint_is_read_whatever_its_case_and_padding(address, port, padding):
    bare = f"[{address}]" if address.version == 6 else str(address)
    text = f"\ufeff{padding}{bare.upper()}{f':{port}' if port else ''}{padding}"
    assert planning.parse_endpoint(text, 9) == f"{bare}:{port or 9}"


def test_a_bootstrap_waits_for_its_controller_for_ever_and_for_others_a_while():
    hosts = [member(1, "far"), member(2, "room"), member(3, "room"), member(4, "room")]
    hosts[3].status.conditions[0].status = "False"
    far, near = (planning.plan(host, hosts, SITES) for host in (hosts[0], hosts[2]))
    assert far.admits({"claim002", "claim003"}, {"m2"}, late=False), "h4 is known to be away"
    assert not far.admits({"claim002"}, {"m2"}, late=False)
    assert far.admits({"claim002"}, {"m2", "m3"}, late=True)
    assert not far.admits({"claim003"}, {"m2"}, late=True)
    assert near.admits(set(), {"m1", "m2"}, late=True), "it has a controller beside it"


def entry(number, *, keyed=True, placed=True):
    address = f"10.0.0.{number}" if placed else None
    return {"claim": f"c{number}", "address": address, "key": key(number) if keyed else None}


def test_a_new_host_bars_a_keyless_peer_and_a_serving_one_leaves_it_alone():
    wanted = [entry(1, keyed=False)]
    assert records.settle(wanted, [], serving=False) == wanted
    assert records.settle(wanted, [], serving=True) == []


@given(st.dictionaries(st.integers(1, 9), st.sampled_from(["known", "keyless", "blank", "gone"])))
def test_a_manager_that_has_lost_its_statuses_changes_no_peer(fates):
    had = [entry(number) for number in fates]
    staying = {number: fate for number, fate in fates.items() if fate != "gone"}
    wanted = [entry(n, keyed=f == "known", placed=f != "blank") for n, f in staying.items()]
    for serving in (False, True):
        settled = records.settle(wanted, had, serving=serving)
        assert sorted(settled, key=str) == sorted(map(entry, staying), key=str)
        assert records.settle(wanted, settled, serving=serving) == settled


def test_an_address_goes_to_the_peer_that_is_known_to_have_it_now():
    successor = entry(2) | {"address": "10.0.0.1"}
    wanted = [entry(1, keyed=False, placed=False), successor]
    assert records.settle(wanted, [entry(1)], serving=True) == [successor]
