"""A site's own Slurm, from its files. The values follow from Slurm's manual."""

import dataclasses

import numpy as np
import pytest

import simulator as sim
from simulator import model, results
from simulator.inputs import slurmconf

ONE_NODE = "NodeName=n CPUs=4\nPartitionName=p Nodes=n\n"
TIERS = """NodeName=n[1-2] CPUs=4
PartitionName=low Nodes=ALL
PartitionName=high Nodes=ALL PriorityTier=2
"""
LIMITS = "AccountingStorageEnforce=limits\n"


@pytest.fixture
def site(tmp_path):
    def scenario(conf, submit, duration, *books, cpu=4, **columns):
        paths = [tmp_path / str(number) for number in range(len(books) + 1)]
        for path, text in zip(paths, (conf, *books), strict=True):
            path.write_text(text)
        nodes, slurm = slurmconf.read(paths[:1], paths[1:])
        work = sim.Workload.of(submit, duration, side=1, cpu=np.multiply(cpu, 1000), **columns)
        return sim.Scenario(nodes, work, slurm=slurm)

    return scenario


def starts(scenario):
    result = sim.simulate(scenario)
    return result.of_last_run(result.runs["start"], np.inf).tolist()


def test_a_waiting_job_holds_up_only_the_partitions_that_share_its_nodes(site):
    conf = """SchedulerType=sched/builtin
        NodeName=n[1-2] CPUs=4
        PartitionName=a Nodes=n1
        PartitionName=same Nodes=n1
        PartitionName=other Nodes=n2"""
    places = ["a", "a", "same", "other"]
    assert starts(site(conf, [0, 1, 2, 3], 100, cpu=[3, 4, 1, 1], partition=places)) == [
        0,
        100,
        200,
        3,
    ]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("", [0, 100, 200]),
        ("PriorityWeightJobSize=1000", [0, 200, 100]),
        ("PriorityWeightJobSize=1000 PriorityFavorSmall=YES", [0, 100, 200]),
        ("PriorityWeightJobSize=1000 PriorityType=priority/basic", [0, 100, 200]),
        ("PriorityWeightTRES=CPU=1000", [0, 200, 100]),
        ("PriorityWeightQOS=1000", [0, 200, 100]),
        # 59 s of age are worth 983, and the QOS 900.
        (
            "PriorityWeightQOS=900 PriorityWeightAge=1000 PriorityMaxAge=1 PriorityCalcPeriod=1",
            [0, 100, 200],
        ),
        (
            "PriorityWeightQOS=999 PriorityWeightAge=1000 PriorityMaxAge=1 PriorityCalcPeriod=1",
            [0, 200, 100],
        ),
    ],
)
def test_multifactor_priority(site, setting, expected):
    books, qos = "Name|Priority\nnormal|0\nhigh|50\n", ["normal", "normal", "high"]
    assert (
        starts(site(ONE_NODE + setting, [0, 1, 70], 100, books, cpu=[4, 3, 4], qos=qos)) == expected
    )


@pytest.mark.parametrize(
    ("flags", "order"),
    [("", ["cy", "bo", "al"]), ("PriorityFlags=NO_FAIR_TREE", ["cy", "bo", "al"])],
)
def test_fair_share_goes_by_the_account_and_then_by_the_user(site, flags, order):
    dump = """Parent - 'root'
        Account - 'x':Fairshare=1
        Account - 'y':Fairshare=1
        Parent - 'x'
        User - 'al':Fairshare=1
        User - 'bo':Fairshare=1
        Parent - 'y'
        User - 'cy':Fairshare=1"""
    users = ["cy", "al", "al", "bo", "cy"]
    conf = f"{ONE_NODE}PriorityWeightFairshare=1000 {flags}"
    found = starts(site(conf, [0, 100, 101, 102, 103], [100, 900, 10, 10, 10], dump, user=users))
    assert [users[job] for job in np.argsort(found)[2:]] == order


def test_the_namespaces_of_pods_take_no_share(site):
    """Al has used more than Bo, which outweighs 17 minutes of age among two users, but not ten."""
    conf = f"{ONE_NODE}PriorityWeightFairshare=1000 PriorityWeightAge=1000 PriorityMaxAge=60"
    alone = site(conf, [0, 1, 1000], [2000, 10, 10], user=["al", "al", "bo"])
    pods = sim.Workload.of([3000] * 8, 1, cpu=1, account=list("abcdefgh"))
    nodes = [*alone.nodes, sim.Node("worker", 1000, side=sim.Side.KUBERNETES)]
    both = dataclasses.replace(alone, nodes=nodes, workload=alone.workload.beside(pods))
    assert starts(both)[:3] == starts(alone) == [0, 2010, 2000]


@pytest.mark.parametrize(
    ("setting", "first"),
    [("", "bo"), ("PriorityDecayHalfLife=5", "al"), ("TRESBillingWeights=CPU=0,Mem=1G", "al")],
)
def test_usage_decays_and_is_billed(site, setting, first):
    own, common = (setting, "") if "TRES" in setting else ("", setting)
    conf = f"NodeName=n CPUs=4\nPartitionName=p Nodes=n {own}\nPriorityWeightFairshare=9 {common}"
    users, lengths = ["al", "bo", "al", "bo"], [6000, 3000, 10, 10]
    scenario = site(
        conf, [0, 6000, 6001, 6002], lengths, user=users, partition="p", memory=[1, 9, 1, 1]
    )
    assert users[starts(scenario).index(9000)] == first


@pytest.mark.parametrize(
    ("books", "expected"),
    [
        ("Name|MaxJobsPU\nnormal|1", [0, 100, 0]),
        ("Name|MaxTRESPU\nnormal|cpu=1", [0, 100, 0]),
        ("Name|MaxTRESPA\nnormal|cpu=2", [0, 0, 100]),
        ("Name|GrpJobs\nnormal|1", [0, 100, 200]),
        ("Name|GrpTRES\nnormal|mem=2G", [0, 0, 100]),
        ("Name|GrpJobs\nnormal|1\nown|2", [0, 0, 100]),
        ("Name|GrpJobs|Flags\nnormal|1|OverPartQOS\nown|2|", [0, 100, 200]),
        ("Account - 'x':GrpTRES=cpu=2", [0, 0, 100]),
        ("Account - 'x':MaxJobs=1", [0, 100, 0]),
        ("Account - 'top':GrpJobs=1\nParent - 'top'\nAccount - 'x'", [0, 100, 200]),
        ("Account|User|MaxJobs\nx|al|1", [0, 100, 0]),
    ],
)
def test_a_job_at_a_limit_waits_and_holds_up_no_other(site, books, expected):
    conf = "NodeName=n CPUs=4\nPartitionName=p Nodes=n QOS=own\n"
    work = {"cpu": 1, "memory": 1024, "user": ["al", "al", "bo"], "account": "x", "partition": "p"}
    assert starts(site(conf + LIMITS, [0, 0, 0], 100, books, **work)) == expected
    lax = site(conf, [0, 0, 0], 100, books, **work)
    assert starts(lax) == [0, 0, 0]
    assert "AccountingStorageEnforce" in lax.notes()[0]


@pytest.mark.parametrize(
    ("mode", "expected", "outcome"),
    [
        ("OFF", [0, 1, 100], results.COMPLETED),
        ("REQUEUE", [0, 30, 10], results.COMPLETED),
        ("CANCEL", [0, 1, 10], results.FAILED),
    ],
)
def test_a_higher_tier_preempts_no_more_than_it_needs(site, mode, expected, outcome):
    conf = f"{TIERS}PreemptType=preempt/partition_prio\nPreemptMode={mode}".replace("[1-2]", "")
    scenario = site(conf, [0, 1, 10], [100, 100, 20], cpu=2, partition=["low", "low", "high"])
    assert starts(scenario) == expected
    assert sim.simulate(scenario).outcomes[1] == outcome
    assert sim.summarise(sim.simulate(scenario))["jobs"] == 3


def test_a_qos_preempts_only_those_that_it_lists(site):
    conf = f"{ONE_NODE}PreemptType=preempt/qos\nPreemptMode=REQUEUE"
    books = "Name|Preempt|PreemptMode\nnormal||cluster\nspot||cluster\nurgent|spot|cluster"
    qos = ["spot", "normal", "urgent", "urgent"]
    scenario = site(conf, [0, 1, 10, 11], [100, 100, 20, 20], books, cpu=2, qos=qos)
    assert starts(scenario) == [50, 1, 10, 30]


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ("", 30),
        ("bf_interval=10", 10),
        ("bf_max_job_test=2", 6100),
        ("bf_max_job_user=2", 6100),
        ("bf_max_job_part=2", 6100),
        ("bf_interval=-1", 6100),
    ],
)
def test_backfill_comes_at_its_times_and_goes_as_deep_as_it_may(site, options, start):
    conf = f"{ONE_NODE}SchedulerParameters={options}"
    found = starts(site(conf, [0, 1, 2, 3, 4], [6000, 50, 50, 50, 60], cpu=[3, 4, 4, 4, 1]))
    assert found[4] == start or found[4] >= start > 6000


def test_backfill_reserves_nothing_beyond_its_window(site):
    def last(window):
        conf = f"{ONE_NODE}SchedulerParameters=bf_window={window}"
        return starts(site(conf, [0, 1, 2], [6000, 50, 9000], cpu=[3, 4, 1]))[2]

    assert (last(99), last(100)) == (30, 6050)


def test_a_host_that_moves_to_slurm_joins_the_partitions_of_its_like(site):
    conf = """NodeName=c CPUs=4
        NodeName=g CPUs=4 Gres=gpu:1
        PartitionName=cpu Nodes=c
        PartitionName=gpu Nodes=g"""
    scenario = site(conf, [0] * 4, 100, partition=["gpu", "gpu", "cpu", "cpu"])
    worker = sim.Node("worker", 4000, side=sim.Side.KUBERNETES)
    move = [(0.0, sim.Action(sim.Verb.MOVE, 2, sim.Side.SLURM))]
    moved = dataclasses.replace(scenario, nodes=[*scenario.nodes, worker], script=move)
    assert starts(moved) == [0, 100, 0, sim.Delays().to_slurm]


def test_it_says_why_a_job_can_never_run(site):
    work = {
        "cpu": [5, 1, 1, 1, 3, 1],
        "partition": ["p", "gone", "p", "p", "p", "p"],
        "tasks": [1, 1, 2, 1, 1, 1],
        "per_node": 1,
        "gpu_models": [0, 0, 0, 1, 0, 0],
        "model_names": ["h100"],
    }
    scenario = site(ONE_NODE + LIMITS, [0] * 6, 9, "Name|GrpTRES\nnormal|cpu=2", **work)
    assert {why: jobs.tolist() for why, jobs in scenario.unfit().items()} == {
        "no node of the partition p has 5 CPUs": [0],
        "no node is in the partition gone": [1],
        "it needs 2 nodes, and can use only 1 of the partition p": [2],
        "no node of the partition p has a GPU of the type h100": [3],
        "the limit of the QOS normal is 2 CPUs": [4],
    }
    assert starts(scenario) == [*[np.inf] * 5, 0]


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative", "slurm"])
def test_totals_fall_on_unlike_nodes_and_whole_nodes_are_not_shared(policy):
    nodes = [sim.Node("a", 4000), sim.Node("b", 16000, 2**16), sim.Node("c", 32000, 2**17, gpus=1)]
    totals = {"total_cpu": 48000, "total_memory": 98304, "total_gpus": 1}
    uneven = sim.Workload.of([0, 0], 10, side=1, tasks=2, **totals)
    result = sim.simulate(sim.Scenario(nodes, uneven, sim.Policy(batch=policy)))
    assert result.waits.tolist() == [0, 10]
    assert result.node_seconds(model.CPU).tolist() == [0, 320_000, 640_000]
    assert result.node_seconds(model.GPUS).tolist() == [0, 0, 20]
    whole = sim.Workload.of([0, 0, 0], 10, side=1, tasks=[1, 3, 3], whole_nodes=[0, 1, 1])
    result = sim.simulate(sim.Scenario(nodes, whole, sim.Policy(batch=policy)))
    assert result.waits.tolist() == [0, 10, 20]
    assert result.node_seconds(model.CPU)[1:].tolist() == [320_000, 640_000]
