"""From surveys to labels, anomalies, trust and topology, and on to Nodes, claims and Slurm."""

import itertools
import math
import random
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_provider.controlplane import draining
from capi_provider.hosts.profiling import hosts as profiling
from capi_provider.hosts.profiling import incidents, nodes, records
from capi_provider.infrastructure import choosing, templates
from hack import fit_models
from profiler import labels, links, rounds, topology, values
from profiler.models import cost, processors
from sluice.core import names
from sluice.core.control.reconciling import Problem
from sluice.core.control.runtime import Runtime, Scope
from sluice.core.resources.hosts import Host
from sluice.core.resources.profiles import COST_TIERS, Profile, Requirements
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.configuration import topology as slurm_topology
from slurm_bridge.server.nodes import node_plans
from tests import support
from tests.unit import builders
from vkubelet.mapping import selections

USUAL = {"threads": 64, "memory": 262144, "gpus": 0, "hardening": 80}
COUNTERS = {"boot": "first", "oomCounter": 5, "restartCounter": 0}


def advance(previous=None, now=0, context=None, **readings):
    survey = {name: values.measured(v) for name, v in (USUAL | COUNTERS | readings).items()}
    return rounds.advance(previous, survey, rounds.Context(now, **(context or {})))


def history(samples, previous=None, **context):
    found = []
    for sample in samples:
        found.append(previous := advance(previous, context=context, gflops=sample))
    return found


def test_a_round_that_finds_the_same_changes_nothing():
    second = advance(advance(watts=200.0), now=300, watts=200.0)
    assert advance(second, now=600, watts=215.0) == second != advance(second, now=600, watts=300.0)


@given(st.lists(st.floats(87, 115), min_size=1, max_size=20))
def test_noise_across_a_level_never_takes_a_label_away_or_raises_an_anomaly(samples):
    found = history(samples)
    had = ["gflops-min-100" in item["labels"] for item in found]
    assert had == sorted(had) and not any(item["anomalies"] for item in found)


@pytest.mark.parametrize("seed", range(5))
def test_a_noisy_host_is_not_flagged_over_50_rounds(seed):
    noise = random.Random(seed)
    samples = [noise.gauss(500, 40) * (0.3 if n % 7 in (4, 5) else 1) for n in range(50)]
    assert not any(item["anomalies"] for item in history(samples))


def test_three_low_rounds_raise_an_anomaly_which_never_becomes_usual_and_three_good_end_it():
    found = history([400] * 3 + [200] * 30 + [400] * 3)
    assert [bool(item["anomalies"]) for item in found] == [False] * 5 + [True] * 30 + [False]
    assert "200 GFLOP/s, against 400 GFLOP/s in its own past" in found[5]["anomalies"]["gflops"]
    due = [rounds.is_benchmark_due(found[n], (), 1, 1800) for n in (2, 3, 34, 35)]
    assert due == [False, True, True, False]


def test_a_host_that_was_always_slow_is_flagged_against_its_like_only():
    like, unlike = advance(gflops=400), advance(gflops=400, threads=128)
    assert "machines like it" in history([200] * 3, pool=[like] * 3)[-1]["anomalies"]["gflops"]
    assert not history([200] * 3, pool=[like, like, unlike])[-1]["anomalies"]


def test_a_lost_gpu_is_flagged_at_once_until_the_admin_accepts_it():
    lost = advance(advance(gpus=8), gpus=7)
    assert lost["anomalies"] == {"gpus": "gpus is 7, and was 8"}
    rounds.forget(lost)
    assert advance(lost, gpus=7)["anomalies"] == {}


def test_trust_counts_a_weeks_incidents_but_no_planned_reboot_and_shows_its_parts():
    found = advance(advance(), oomCounter=7)
    found = advance(found, 10, {"planned_boots": ["first"]}, boot="second", oomCounter=0)
    found = advance(found, 20, {"node_failures": 1}, boot="third", oomCounter=1, restartCounter=2)
    kinds = ("reboots", "restarts", "oomKills", "nodeFailures")
    assert [values.get(found["values"], kind) for kind in kinds] == [1, 2, 3, 1]
    parts = values.get(found["values"], "trustParts")
    assert [(part["name"], part["points"]) for part in parts] == [
        ("stability", 59),
        ("hardening", 80),
    ]
    assert values.get(found["values"], "trust") == round((59 * 40 + 80 * 25) / 65)
    later = advance(found, 8 * 86400, boot="third", oomCounter=1, restartCounter=2)
    assert values.get(later["values"], "trustParts")[0]["points"] == 100


def test_a_host_can_coin_no_label_and_choose_no_network_group():
    found = advance(
        context={"price": 50},
        confidentialComputing=["sgx", "cost-max-low"],
        gpuDevices=[{"vendor": "free", "model": ""}],
        networkGroup="theirs",
    )
    assert found["labels"] == ["sgx"]


def test_ordinary_servers_spread_over_the_tiers_and_a_true_price_wins():
    shapes = [(4, 8, 0, 0), (16, 64, 0, 0), (48, 192, 0, 0), (256, 1024, 0, 0), (192, 2048, 8, 640)]
    assert tuple(cost.tier(cost.price(*shape).value) for shape in shapes) == COST_TIERS
    priced = advance(context={"price": 0.12345})["values"]
    assert (priced["price"]["value"], priced["costTier"]["value"]) == (0.12345, "very-low")


@pytest.mark.parametrize(
    ("name", "generation"),
    [
        ("AMD EPYC 9654 96-Core Processor", ("epyc", 2022)),
        ("Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz", ("xeon", 2016)),
        ("INTEL(R) XEON(R) PLATINUM 8592+", ("xeon-scalable", 2023)),
        ("Intel(R) Core(TM) i7-8650U CPU @ 1.90GHz", None),
    ],
)
def test_processors_are_placed_by_the_names_that_linux_shows(name, generation):
    assert processors.by_name(name) == generation


def test_the_fit_recovers_the_laws_that_made_up_tables_follow(tmp_path, capsys):
    draw = random.Random(0)
    servers = ["CPU Description,Published,Chips,# Cores,Total Threads,Processor MHz,"]
    servers[0] += "Total Memory (GB),avg. watts @ active idle,avg. watts @ 100%"
    offers = ["name,vcpus,memory_gib,gpus,gpu_memory_gib,price"]
    for n in range(100):
        cores, gib, gpus = draw.randrange(8, 64), 2 ** draw.randrange(12), n % 3
        watts = 30 * math.sqrt(cores)
        servers.append(f"EPYC 7{n:02}3,2021,1,{cores},{cores},2500,{gib},{watts / 4},{watts}")
        offers.append(f"f{n}.x,{cores},{gib},{gpus},{gpus * 16},{cores / 20 + gib / 100 + gpus}")
    paths = [tmp_path / "servers.csv", tmp_path / "offers.csv"]
    for path, rows in zip(paths, (servers, offers), strict=True):
        path.write_text("\ufeff" + "\r\n".join(rows))
    fit_models.main(list(map(str, paths)))
    exec(capsys.readouterr().out, fitted := {})
    weights = fitted["WATTS"]["full"]
    assert weights["cores"] + weights["cores by year"] / 2 == pytest.approx(0.5, abs=0.01)
    assert fitted["PRICE"] == {"thread": 0.05, "GiB": 0.01, "GPU GiB": 0.0625}
    assert len(fitted["TIER_BOUNDS"]) == 4


@given(st.integers(0, 24))
def test_a_tournament_has_each_pair_once_in_as_many_rounds_as_hosts(count):
    hosts = [f"h{n:02}" for n in range(count)]
    found = list(topology.tournament(hosts))
    pairs = sorted(tuple(sorted(pair)) for round_ in found for pair in round_)
    assert pairs == list(itertools.combinations(hosts, 2)) and len(found) <= count
    assert all(len({*itertools.chain(*round_)}) == 2 * len(round_) for round_ in found)


def test_racks_are_told_apart_despite_a_slow_sample_and_keep_their_names():
    hosts = ["a1", "a2", "a3", "B.1", "B.2", "far"]
    trips = {(x, y): 30 if x[0] == y[0] else 140 for x, y in itertools.combinations(hosts[:5], 2)}
    trips |= {("a1", "a2"): 900} | {(host, "far"): 9000 for host in hosts[:5]}
    found = topology.groups(trips)
    assert found == [{"B.1", "B.2"}, {"a1", "a2", "a3"}, {"far"}]
    named = topology.named(found, dict.fromkeys(hosts[:5], "old"))
    assert named["a1"] == "old" and len({*named.values()}) == 3
    assert all(names.is_label_text(f"net-{name}") for name in named.values())


def test_a_link_is_measured_only_with_the_token_and_flooded_only_when_idle():
    token, busy = bytes(links.TOKEN_BYTES), [True, False]
    listener = links.Listener("127.0.0.1", 0, token, busy.pop)
    try:
        with pytest.raises(ConnectionError):
            links.measure("127.0.0.1", listener.port, b"x" * len(token), bulk=True)
        assert links.measure("127.0.0.1", listener.port, token, bulk=True)["bandwidth"] > 0
        assert links.measure("127.0.0.1", listener.port, token, bulk=True).keys() == {"latency"}
    finally:
        listener.close()


def profiled(name, price=None, **readings):
    host = builders.host(name)
    host.status.profile = Profile.model_validate(advance(context={"price": price}, **readings))
    return host


def test_the_cheapest_host_that_fits_is_chosen_and_a_miss_says_why():
    fast = {"gpus": 1, "gflops": 900}
    hosts = [
        builders.host("a-unprofiled"),
        profiled("b-no-gpu", 0.1, gflops=900),
        profiled("c-slow", 0.2, gpus=1, gflops=400),
        profiled("d-dear", 30, **fast),
        profiled("e", 3, **fast),
        profiled("f", 2, **fast),
    ]
    machine = builders.machine()
    assert choosing.Pool(hosts, []).choose(machine).key.name == "b-no-gpu"
    machine.spec.host_requirements = Requirements(minGPUs=1, minGFLOPS=500, maxCost="medium")
    assert choosing.Pool(hosts, []).choose(machine).key.name == "f"
    hosts[-1].status.profile.drained = True
    assert choosing.Pool(hosts, []).choose(machine).key.name == "e"
    with pytest.raises(Problem, match=r"cost is very-high.*gflops is under 500.*gpus is unknown"):
        choosing.Pool(hosts[:4], []).choose(machine)


def test_a_templates_capacity_is_what_every_host_has():
    hosts = [profiled("h", gpuDevices=[{"vendor": "nvidia", "model": ""}] * n) for n in (4, 8)]
    assert templates.assured(hosts).to_json() == {
        "capacity": {"cpu": "4", "memory": "8192Mi", "nvidia.com/gpu": "4"},
        "nodeInfo": {"architecture": "amd64", "operatingSystem": "linux"},
    }
    assert "nvidia.com/gpu" not in templates.assured([*hosts, builders.host("plain")]).capacity


def stored(runtime, host, version=1):
    host.metadata.uid, host.metadata.resource_version = host.key.name, str(version)
    runtime.store(Host.KIND).put(host.to_json())


async def test_at_most_a_quarter_of_the_pool_is_drained_and_a_recovery_makes_room():
    runtime = Runtime(types.SimpleNamespace(), Scope())
    pool = [builders.host(f"h{n}") for n in range(8)]
    for host in pool:
        stored(runtime, host)
    settings = profiling.Settings(300, 1800, 1, None)
    drains = profiling.Profiler(runtime, records.Records(runtime), settings)._drains
    assert [drains(host, True) for host in (*pool[:3], pool[0])] == [True, True, False, True]
    assert not drains(pool[0], False) and drains(pool[2], True)


@pytest.mark.parametrize(("reason", "counts"), [("Unreachable", True), ("Rebooting", False)])
def test_a_host_that_stops_answering_has_failed_unless_sluice_reboots_it(reason, counts):
    runtime, host = Runtime(types.SimpleNamespace(), Scope()), builders.host("h")
    seen = incidents.Incidents(runtime)
    stored(runtime, host)
    host.set_condition("Ready", False, reason)
    stored(runtime, host, version=2)
    assert (host.key in seen.failed) == counts


def patched(node, profile):
    patch = nodes.changes(node, profile)
    metadata = dict(node["metadata"])
    for field in ("labels", "annotations"):
        merged = metadata[field] | patch.get("metadata", {}).get(field, {})
        metadata[field] = {key: text for key, text in merged.items() if text is not None}
    return {"metadata": metadata, "spec": support.merged(node["spec"], patch.get("spec", {}))}


@pytest.mark.parametrize("admins", [{}, {"unschedulable": True}, {"taints": [{"key": "repair"}]}])
def test_a_node_gets_its_profile_once_and_only_sluices_own_marks_are_undone(admins):
    metadata = {"resourceVersion": "1", "labels": {"a": "b"}, "annotations": {"c": "d"}}
    node = {"metadata": metadata, "spec": admins}
    profile = advance(gflops=400) | {"drained": True}
    drained = patched(node, profile)
    assert draining.is_cordoned(drained) and nodes.changes(drained, profile) == {}
    assert drained["metadata"]["annotations"][f"{names.PROFILE_PREFIX}gflops"] == "400 GFLOP/s"
    assert patched(drained, {}) == node


def test_a_cordon_that_an_admin_adds_during_an_anomaly_outlasts_it():
    node = {"metadata": {"resourceVersion": "1", "labels": {}, "annotations": {}}, "spec": {}}
    drained = patched(node, advance(gflops=400) | {"drained": True})
    drained["spec"]["unschedulable"] = True
    assert patched(drained, advance(gflops=400))["spec"] == {"unschedulable": True}


def test_recovery_lifts_no_cordon_whatever_the_node_is_annotated_with():
    notes = {"sluice.dev/cordoned-for-anomaly": "true"}
    metadata = {"resourceVersion": "1", "labels": {}, "annotations": notes}
    node = {"metadata": metadata, "spec": {"unschedulable": True}}
    drained = patched(node, advance(gflops=400) | {"drained": True})
    assert patched(drained, advance(gflops=400))["spec"] == {"unschedulable": True}


def test_a_label_and_a_feature_stand_for_each_other():
    (label,) = labels.of_node({"labels": ["gflops-min-100"]})
    ((feature,),) = selections.read({"nodeSelector": {label: "true"}}, None).alternatives
    assert feature == "sluice.gflops-min-100" and selections.label_of(feature) == label


def test_slurm_gets_the_profiles_features_before_jobs_and_keeps_the_admins():
    features = ["compute", "sluice.old", "admins"]
    node = pb.Node(name="n", states=["IDLE", "DRAIN"], reason="sluice:joining", features=features)
    request = pb.SyncNodesRequest(members=[pb.Member(node="n", features=["sluice.new"])])
    first, second = node_plans.plan(pb.Cluster(known=True, nodes=[node]), request, {})
    assert (first.detail, second.verb) == ("compute,admins,sluice.new", node_plans.Verb.UNDRAIN)
    node.features[:] = ["sluice.new", "admins", "compute"]
    assert node_plans.plan(pb.Cluster(known=True, nodes=[node]), request, {}) == [second]


def test_a_weight_that_a_reconfigure_lost_is_set_again_and_an_admins_is_kept():
    request = pb.SyncNodesRequest(members=[pb.Member(node="n", weight=20)])
    for weight, verbs in [(1, [node_plans.Verb.DESCRIBE]), (7, [])]:
        cluster = pb.Cluster(known=True, nodes=[pb.Node(name="n", states=["IDLE"], weight=weight)])
        assert [action.verb for action in node_plans.plan(cluster, request, {})] == verbs


def test_a_topology_is_written_only_for_the_plugin_and_never_over_the_admins(tmp_path):
    groups = {"n2": ["sluice.net-a"], "n1": ["x", "sluice.net-a"], "n3": []}
    listed = [pb.Node(name=name, features=features) for name, features in groups.items()]
    keeper, path = slurm_topology.Topology(tmp_path), tmp_path / "topology.conf"
    (tmp_path / "slurm.conf").write_text("ClusterName=c\n")
    keeper.write(listed)
    assert not path.exists()
    (tmp_path / "slurm.conf").write_text("topologyplugin=topology/tree\n")
    keeper.write(listed)
    assert path.read_text().splitlines()[1:] == [
        "SwitchName=net-a Nodes=n1,n2",
        "SwitchName=unplaced Nodes=n3",
        "SwitchName=top Switches=net-a,unplaced",
    ]
    path.write_text("mine")
    keeper.write(listed)
    assert path.read_text() == "mine"
