"""The readers of slurm.conf, scontrol and sacctmgr. test_site.py has what their settings do."""

import contextlib

import hypothesis
import pytest
from hypothesis import strategies as st

import simulator as sim
from simulator import scenarios
from simulator.inputs import sacctmgr, slurmconf
from simulator.inputs.settings import Settings
from sluice.core.errors import SluiceError
from tests.unit.simulator import dumps

CONF = """ClusterName=hpc  # A comment.
NodeName=DEFAULT Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=64000
nodename=c[08-09] MemSpecLimit=4000 Features=old
NodeName=g1 CPUs=32 CoreSpecCount=1 \\
    Gres=gpu:a100:no_consume:4,shard:16,gpumem:80G
NodeName=later State=FUTURE
NodeSet=olds Feature=old
PartitionName=cpu Nodes=olds Default=YES
PartitionName=all Nodes=ALL PriorityTier=2
"""
SHOWN = """NodeName=c08 Arch=x86_64 CoresPerSocket=4
   CPUAlloc=0 CPUTot=16 CPULoad=0.01
   Gres=(null)
   RealMemory=64000 AllocMem=0 Sockets=2 Boards=1 MemSpecLimit=4000
   Partitions=cpu,all

NodeName=g1 Arch=x86_64 CoresPerSocket=8
   CPUAlloc=0 CPUTot=30 CPULoad=0.01
   Gres=gpu:a100:4(S:0,1),shard:16(S:0,1)
   RealMemory=64000 AllocMem=0 Sockets=2 Boards=1
   Partitions=all
"""
DUMP = """# From sacctmgr dump.
Cluster - 'hpc':Fairshare=1
Parent - 'root'
Account - 'science':Description='a: b':Fairshare=30:GrpTRES=cpu=2048,gres/gpu=4
Parent - 'science'
Account - 'physics':Fairshare=10
Parent - 'physics'
User - 'ada':DefaultAccount='physics':Fairshare=parent:MaxJobs=3
"""
TABLE = """Cluster|Account|User|PARENT|Share|GrpTRES|MaxJobs
hpc|root|||1||
hpc|science||root|30|cpu=2K,gres/gpu=4|
hpc|physics||science|10||
hpc|physics|ada||parent||3
other|physics||root|99||
"""


def sizes(nodes):
    return {n.name: (n.cpu / 1000, n.memory, n.gpus, n.gpu_model, n.partitions) for n in nodes}


def test_nodes_from_slurm_conf_and_from_scontrol(saved):
    small, large = (16, 60000, 0, "", ("cpu", "all")), (30, 64000, 4, "a100", ("all",))
    nodes, slurm = slurmconf.read([saved(CONF)])
    assert sizes(nodes) == {"c08": small, "c09": small, "g1": large}
    assert slurm.partitions["all"].tier == 2 and "FUTURE" in slurm.ignored[0]
    assert sizes(slurmconf.read([saved(SHOWN)])[0]) == {"c08": small, "g1": large}


def test_an_included_file_is_found_beside_the_copy(saved):
    saved(CONF.split("\n", 1)[1], "hpc-nodes.conf")
    conf = saved("ClusterName=hpc\nInclude /no/such/slurm/%c-nodes.conf\n")
    assert len(slurmconf.read([conf])[0]) == 3


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("DownNodes=c08 State=DRAIN", "down or drained count as in service: c08."),
        ("NodeName=x State=DOWN", "down or drained count as in service: x."),
        ("PartitionName=shut Nodes=g1 State=INACTIVE", "State=INACTIVE for shut"),
        ("SchedulerParameters=bf_busy_nodes", "bf_busy_nodes in SchedulerParameters"),
    ],
)
def test_what_is_not_modelled_is_named(saved, line, note):
    assert note in " ".join(slurmconf.read([saved(CONF + line)])[1].ignored)


@pytest.fixture
def history(saved):
    def read(conf, dump):
        files = {"cluster_slurm_conf": saved(conf), "workload_traces": saved(dump, "dump")}
        settings = Settings().updated({key: [str(file)] for key, file in files.items()})
        return scenarios.build(settings).workload

    return read


@pytest.mark.parametrize(("gpus", "noted"), [("", True), (",gres/gpu=1", False)])
def test_a_history_with_no_gpus_at_a_site_that_has_some(history, gpus, noted):
    dump = f"JobID|Submit|Elapsed|AllocTRES\n1|2026-03-02T09:00:00|01:00:00|cpu=1,node=1{gpus}\n"
    assert any("AccountingStorageTRES" in note for note in history(CONF, dump).notes) == noted


def test_partitions_that_no_node_has_are_said_to_be_ignored(saved):
    work, _ = sim.read_trace(saved(dumps.text(dumps.history(2))))
    for nodes, ignored in (("cpu=8", True), ("cpu=8,partitions=short long", False)):
        notes = sim.Scenario(sim.read_nodes(nodes), work).notes()
        assert any("partitions are ignored" in note for note in notes) == ignored


def test_a_name_that_is_cut_short_becomes_the_only_one_that_it_fits(history):
    names = ("general-compute", "large-memory-a", "large-memory-b")
    conf = "NodeName=n CPUs=4\n" + "".join(f"PartitionName={name} Nodes=n\n" for name in names)
    jobs = [job | {"partition": name} for job, name in zip(dumps.history(3), names, strict=True)]
    work = history(conf, dumps.text(jobs, delimiter=""))
    assert work.text("partition").tolist() == ["general-compute", "large-mem+", "large-mem+"]
    assert work.notes[0].endswith("which sacct -P avoids: large-mem+.")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("NodeName=g1", "line 10, NodeName: 'g1' is defined twice"),
        ("NodeName=x CPUs=many", "line 10, CPUs: 'many' is not a number"),
        ("NodeName=x Gres=gpu:65", "line 10, Gres: a node has at most 64 GPUs"),
        ("PartitionName=p Nodes=x", "line 10, Nodes: no NodeName line names 'x'"),
        ("Include file", "line 10, Include: .* is included twice"),
    ],
)
def test_a_bad_line_is_located(saved, line, message):
    with pytest.raises(SluiceError, match=message):
        slurmconf.read([saved(CONF + line)])


@pytest.mark.parametrize("heading", ["ParentName", "Par Name"])
def test_a_dump_and_a_table_give_the_same_accounts(saved, heading):
    dumped, shown = (
        {(own.account, own.user): own for own in sacctmgr.read([saved(each)], "hpc").associations}
        for each in (DUMP, TABLE.replace("PARENT", heading))
    )
    assert dumped == shown
    science, physics, ada = shown["science", ""], shown["physics", ""], shown["physics", "ada"]
    assert (science.shares, science.group.cpu, science.group.gpus) == (30, 2_048_000, 4)
    assert (physics.parent, ada.shares, ada.max_jobs) == ("science", None, 3)


@hypothesis.given(
    st.sampled_from([CONF, SHOWN, DUMP, TABLE]),
    st.integers(0, 350),
    st.integers(0, 12),
    st.sampled_from([*"\n\"',|=:-[]\\#( K", "1e999", "9" * 30, "", "²"]),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(saved, content, place, cut, put):
    path = saved(content[:place] + put + content[place + cut :])
    files = ([path], []) if content in (CONF, SHOWN) else ([saved(CONF, "conf")], [path])
    with contextlib.suppress(SluiceError):
        assert all(node.cpu > 0 for node in slurmconf.read(*files)[0])
