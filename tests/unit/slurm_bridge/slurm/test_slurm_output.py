import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_bridge.slurm import parsing

SEPARATOR = "|0a1b2c|"
NODES = """\
NodeName=host-1 Arch=x86_64 CoresPerSocket=1
   CPUAlloc=0 CPUEfctv=8 CPUTot=8 CPULoad=0.00
   AvailableFeatures=a,b
   NodeAddr=10.77.0.11 NodeHostName=host-1 Version=24.11.5
   OS=Linux 6.1.0 #1 SMP State=WRONG
   RealMemory=16384 AllocMem=0 FreeMem=N/A Sockets=8 Boards=1
   State=IDLE+DRAIN+DYNAMIC_NORM ThreadsPerCore=1 TmpDisk=0 Weight=1
   Partitions=batch,debug
   Reason={reason} [root@1798200000]

NodeName=host-2 CoresPerSocket=1
   CPUAlloc=0 CPUTot=2
   AvailableFeatures=(null)
   RealMemory=1 AllocMem=0
   State=DOWN*+DYNAMIC ThreadsPerCore=1
"""


def line(*fields):
    return "".join(field + SEPARATOR for field in (*fields, "batch", "N/A", "0", "cpu=1")) + "\n"


@given(st.lists(st.text() | st.just("x\n9|root|COMPLETED|"), max_size=4))
def test_no_job_name_can_forge_or_hide_a_job(names):
    rows = [line(str(n), "u", "RUNNING", "None", "h", "N/A", name) for n, name in enumerate(names)]
    jobs = parsing.jobs("".join(rows), SEPARATOR)
    assert [(job.id, job.name) for job in jobs] == [(str(n), name) for n, name in enumerate(names)]


def test_node_lists_read_alike_in_whichever_order_the_nodes_joined():
    lists = ("n-[4-5,3,1]", "n-5,n-[1,3-4]", "n-[1,3-5]")
    assert set(map(parsing.in_order, lists)) == {"n-[1,3-5]"}


def test_node_lists_expand():
    (job,) = parsing.jobs(line("1", "u", "RUNNING", "", "n[08-10],x", "17", "j"), SEPARATOR)
    assert (job.nodes, job.ends_at) == (("n08", "n09", "n10", "x"), 17)


@pytest.mark.parametrize(
    ("hosts", "names"),
    [
        ("node[01-120]", [f"node{n:02}" for n in range(1, 121)]),
        ("x,n[9-10,098-100]", ["x", "n9", "n10", "n098", "n099", "n100"]),
        ("r[1-2]n[01-02].a,y", ["r1n01.a", "r1n02.a", "r2n01.a", "r2n02.a", "y"]),
        ("b,n[08-100]", ["b", *(f"n{n:02}" for n in range(8, 101))]),
    ],
)
def test_every_host_list_that_slurm_prints_is_read(hosts, names):
    (job,) = parsing.jobs(line("1", "u", "RUNNING", "", hosts, "17", "j"), SEPARATOR)
    assert list(job.nodes) == names
    assert sorted(parsing.expand(job.node_list)) == sorted(names)


@given(st.lists(st.tuples(st.integers(0, 120), st.integers(0, 30), st.integers(1, 3)), min_size=1))
def test_a_span_of_hosts_is_padded_to_the_width_of_its_first(spans):
    text = ",".join(f"{first:0{width}}-{first + more:0{width}}" for first, more, width in spans)
    names = [f"n{first + n:0{width}}" for first, more, width in spans for n in range(more + 1)]
    assert list(parsing.expand(f"n[{text}]")) == names


def test_output_that_is_cut_short_is_not_an_empty_queue():
    with pytest.raises(ValueError, match="cut short"):
        parsing.jobs(line("1", "u", "RUNNING"), SEPARATOR)


@pytest.mark.parametrize("state", ["COMPLETING", "SPECIAL_EXIT", "REQUEUED", "EXPEDITING"])
def test_a_flag_or_an_unknown_state_is_not_an_end(state):
    assert not parsing.jobs(line("1", "u", state, "", "", "", ""), SEPARATOR)[0].ended


@given(st.text("ab =[]@", min_size=1).map(str.strip).filter(bool) | st.just("State=IDLE CPUTot=1"))
def test_a_drain_reason_is_text(reason):
    first, second = parsing.nodes(NODES.format(reason=reason))
    assert (first.reason, first.states, first.cpus) == (
        reason,
        ["IDLE", "DRAIN", "DYNAMIC_NORM"],
        8,
    )
    assert (first.features, first.partitions) == (["a", "b"], ["batch", "debug"])
    assert (second.states, second.features) == (["DOWN", "NOT_RESPONDING", "DYNAMIC"], [])


def test_a_cluster_without_nodes():
    assert parsing.nodes("No nodes in the system\n") == []


def test_accounting_tells_only_of_ended_jobs_and_names_them():
    text = "7|CANCELLED by 0|pod-a\n8|RUNNING|pod-b\n9|TIMEOUT|a|b\nsacct: error\n"
    assert parsing.recorded_states(text) == {("7", "pod-a"): "CANCELLED", ("9", "a|b"): "TIMEOUT"}


@pytest.mark.parametrize(
    ("cause", "state"),
    [
        ("", "CANCELLED"),
        (" DUE to SIGNAL Terminated", "CANCELLED"),
        (" DUE TO TIME LIMIT", "TIMEOUT"),
        (" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", "NODE_FAIL"),
    ],
)
def test_a_jobs_output_tells_why_slurm_ended_it(cause, state):
    output = f"slurmstepd: error: *** JOB 5 ON n1 CANCELLED AT 2026-01-01T00:00:00{cause} ***"
    assert parsing.state_in_output(output) == state
    assert parsing.state_in_output("Traceback") is None


@pytest.mark.parametrize(
    ("printed", "plain", "tasks"),
    [
        ("7", "7", ["7"]),
        ("7_0", "7_0", ["7_0"]),
        ("7_[1-2,5%2]", "7_[1-2,5]", ["7_1", "7_2", "7_5"]),
        ("7_[1-9:4]", "7_[1,5,9]", ["7_1", "7_5", "7_9"]),
    ],
)
def test_an_arrays_waiting_tasks_have_one_spelling(printed, plain, tasks):
    (job,) = parsing.jobs(line(printed, "u", "PENDING", "", "", "", ""), SEPARATOR)
    assert (job.id, parsing.task_ids(job.id)) == (plain, tasks)


def test_a_renamed_task_is_no_gap_and_a_heterogeneous_job_goes_by_its_first_component():
    text = "7_0|COMPLETED|new\n7_1|FAILED|a\n8+0|TIMEOUT|h\n"
    assert parsing.recorded_states(text, ["7_0", "7_1", "8"]) == {
        ("7_0", "new"): "COMPLETED",
        ("7_1", "a"): "FAILED",
        ("8", "h"): "TIMEOUT",
    }


def test_a_gap_in_a_recorded_array_is_a_cancelled_task():
    text = "7_0|FAILED|a\n7_[2]|PENDING|a\n8_[0-1]|CANCELLED by 5|b\n"
    assert parsing.recorded_states(text, ["7_0", "7_1", "7_2", "77_1"]) == {
        ("7_0", "a"): "FAILED",
        ("7_1", "a"): "CANCELLED",
        ("8_0", "b"): "CANCELLED",
        ("8_1", "b"): "CANCELLED",
    }
