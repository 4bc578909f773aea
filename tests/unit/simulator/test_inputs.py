import contextlib
import gzip

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import simulator as sim
from simulator.inputs import distributions, scanning
from simulator.model import CPU, GPUS, MEMORY
from sluice.core.errors import SluiceError
from tests.unit.simulator.traces import SWF

CSV = "name,submit,duration,cpu,memory,gpus,after\na,0,1m,500m,1Gi,0.25,\nb,3,5,2,64,,a\n"
YAML = """cluster_nodes_edge: 2
workload_tasks: 9
workload_pods_cpu_dist: {type: normal, mean: 9, stdev: 2}
"""


@pytest.mark.parametrize(
    "as_saved",
    [
        str.encode,
        lambda text: text.replace(" 100 ", " 1e2 ").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: b"; \xc5ke\n" + text.replace(" ", "\t").lower().encode(),
    ],
)
def test_swf_follows_the_archives_rules(saved, as_saved):
    work, (machine,) = sim.read_trace(saved(as_saved(SWF)))
    assert machine.cpu == 8000
    assert work.names.tolist() == [2, 1, 6]
    assert work.jobs[["tasks", "estimate"]].tolist() == [(3, 20), (4, 100), (8, 60)]
    assert work.skipped == {"no run time": 1, "no size": 1, "too big for the machine": 1}


@pytest.mark.parametrize("text", [CSV, "My jobs\n\n" + CSV.replace(",", ";").replace("cpu", "CPU")])
def test_csv(saved, text):
    work, _ = sim.read_trace(saved(text))
    assert work.needs[:, [CPU, MEMORY]].tolist() == [[500, 1024], [2000, 64]]
    assert work.jobs[["duration", "gpu_share"]].tolist() == [(60, 250), (5, 0)]
    assert work.dependencies.tolist() == [[0, 1]]


def test_traces_with_dates_keep_their_distance(saved):
    first, later, undated = (
        sim.read_trace(saved(f"submit,duration,cpu\n{submit},5,1\n"))[0]
        for submit in ("2026-01-01", "2026-01-02", "7")
    )
    assert later.beside(first).beside(undated).jobs["submit"].tolist() == [0, 7, 86400]


def test_a_row_that_begins_like_a_comment_is_counted(saved):
    work, _ = sim.read_trace(saved(CSV + "# A note\n#3,0,5,1,1,,\n"))
    assert (len(work), work.skipped) == (2, {"begins with #": 1})


def test_mapped_and_alibaba_columns(saved):
    columns = {"submit": "When", "duration": "took", "processors": "np"}
    work, _ = sim.read_trace(saved("when,took,np\n2026-01-01 08:00,9,16\n"), columns)
    assert work.jobs[["submit", "tasks", "side"]].tolist() == [(0, 16, sim.Side.SLURM)]
    header = (
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time"
    )
    work, _ = sim.read_trace(saved(f"{header}\np,6000,12,1,460,5,30,10\nq,1,1,2,1000,6,7,\n"))
    assert (work.gpu_demand().tolist(), work.jobs["duration"].tolist()) == ([460, 2000], [20, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SWF.replace("2 5 0 20", "2 5 0 2O"), r"line 4, field 4 \(run time\): '2O'"),
        (SWF.replace("2 5 0 20", "2 5 0 nan"), "line 4, field 4"),
        (SWF + "7 1 1", "line 9, field 4 .* missing"),
        (SWF.replace("Max", "Most"), "MaxProcs: the header has none"),
        (gzip.compress(SWF.encode())[:-20], "Check that it is complete"),
        (CSV.replace("1m,", "-4,"), "line 2, duration: '-4' is not a time"),
        (CSV.replace("0.25,", "0.25,b"), "wait for each other: a -> b -> a"),
        (CSV.replace(",a\n", ",aa\n"), "line 3, after: no job is named 'aa'. Did you mean a?"),
        (CSV.replace("memory", "memroy"), "line 1, memroy: is it memory"),
        (CSV.replace("submit", "submitted"), "--column submit=HEADING. Did you mean submitted"),
        (b"\0\1\2", "not a text file"),
        (CSV + "Total,3,65,2.5,1088,,\n", "Total: this looks like a row of totals"),
        (CSV.replace("a,0,", "a,46083.375,").replace("b,3,", "b,46084,"), "count of days"),
    ],
    ids=range(13),
)
def test_a_bad_trace_is_located(saved, text, message):
    with pytest.raises(SluiceError, match=message):
        sim.read_trace(saved(text))


def test_decimal_commas_are_read_where_they_leave_no_doubt(saved):
    header = "submit;duration;cpu;memory\n"
    work, _ = sim.read_trace(saved(f"{header}0;3.600;1,5;16\xa0384\n"))
    assert [work.jobs["duration"][0], *work.needs[0, [CPU, MEMORY]]] == [3600, 1500, 16384]
    with pytest.raises(SluiceError, match="line 2, duration: '3,600'"):
        sim.read_trace(saved(f"{header}0;3,600;1;1\n"))


def test_a_table_of_nodes_may_have_remarks_but_no_unknown_sizes(saved):
    assert sim.read_nodes(str(saved("name,cpu,Notes\na,4,bought in 2024\n"))) == [
        sim.Node("a", 4000)
    ]
    for heading, cell in (("RAM", "512 GB"), ("gpu_type", "A100")):
        with pytest.raises(SluiceError, match=f"line 1, {heading}: a node has no such field"):
            sim.read_nodes(str(saved(f"name,cpu,{heading}\na,4,{cell}\n")))


def test_nodes_come_from_tables_lists_and_kubernetes(saved):
    listed = "items:\n- metadata: {name: a-0}\n  status: {allocatable: {cpu: 4, memory: 2Gi}}\n"
    sources = [
        "name=a,count=1,cpu=4,memory=2Gi",
        saved("Name;CPU;Memory\na-0;4000m;2048\n", "nodes.csv"),
        saved("- {name: a, count: 1, cpu: 4, memory: 2G}\n", "nodes.yaml"),
        saved(listed, "list.yaml"),
    ]
    assert [sim.read_nodes(str(s)) for s in sources] == [[sim.Node("a-0", 4000, 2048)]] * 4
    with pytest.raises(SluiceError, match="at most 50,000 nodes"):
        sim.read_nodes("count=1e7,cpu=1")
    with pytest.raises(SluiceError, match="Did you mean gpus"):
        sim.read_nodes("cpu=1,gpu=1")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("workload_task: 3", "line 4, workload_task: .* Did you mean workload_tasks"),
        ("workload_tasks: 3", "line 4, workload_tasks: it is there twice"),
        ("cluster_nodes_iot: 1000000", "less than or equal to 50000"),
        ("workload_pods_mem_dist:\n  type: normal\n  stdv: 1", "line 6, .*stdv: .* mean stdev"),
        ("workload_pods_mem_dist: {type: normal, mean: 1, stdev: 1, min: 50}", "under 1%"),
        ("workload_pods_mem_dist: {type: uniform, min: 2, max: 1}", "min must be at most max"),
        ("workload_pods_number_dist: 1e9", "line 2, workload_tasks: they have 9,000,000,000 pods"),
        ("scheduler_type: bestfitt", "line 4, scheduler_type: .* Did you mean best-fit"),
        ("hosts_events: [{at: 1h, action: fail, hosts: egde-0}]", "Did you mean edge-0"),
        ("a: " + "[" * 50_000, "line 4: .*nest"),
        ("a: &a [*a]", "aliases expand too far"),
        ("cluster_reset: !!bool perhaps", "not valid YAML"),
        ("workload_pods_number_dist.mean: 4", "line 4, .* change nothing, .* is fixed"),
        ("workload_traces: " + "a" * 300, "cannot be read: File name too long"),
    ],
    ids=range(14),
)
def test_bad_settings_are_located(saved, line, message):
    with pytest.raises(SluiceError, match=message):
        sim.build(sim.Settings.read([saved(YAML + line)]))


def test_both_spellings_of_the_bandwidth_probability_draw_the_same(saved):
    base = sim.Settings.read([saved(YAML)]).updated({"workload_tasks": 2000})
    dist = {"type": "uniform", "min": 10, "max": 20}
    older = {"workload_pods_bdw_dist": dist, "workload_pods_require_bdw_prob": 0.3}
    newer = {"workload_pods_bdw_dist": dist | {"request_prob": 0.3}}
    first, second = (sim.build(base.updated(keys)).workload.needs for keys in (older, newer))
    assert (first == second).all()
    assert (first[:, 3] > 0).mean() == pytest.approx(0.3, abs=0.04)


def test_generated_tasks_are_dags_that_arrive_mostly_by_day(saved):
    changes = {"workload_tasks": 3000, "workload_pods_number_dist": 4}
    changes |= {"workload_pods_interarrival_dist": 288, "workload_day_to_night_ratio": 9}
    work = sim.build(sim.Settings.read([saved(YAML)]).updated(changes)).workload
    parents, children = work.jobs["group"][work.dependencies.T]
    assert (parents == children).all()
    assert len(parents) == pytest.approx(3000 * 6 / 2, rel=0.05)
    hours = np.bincount((work.jobs["submit"] % 86400 // 3600).astype(int))
    assert hours[12] > 6 * hours[0]


@hypothesis.given(
    st.sampled_from([SWF, CSV, YAML]),
    st.integers(0, 250),
    st.integers(0, 4),
    st.sampled_from([*'\n",|;:-[{&*9e. ', "1e999", "nan", "99999999999999", "", "é"]),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(saved, text, at, cut, put):
    path = saved(text[:at] + put + text[at + cut :])
    keys = {"workload_traces": str(path), "cluster_files": "cpu=8"}
    with contextlib.suppress(SluiceError):
        settings = sim.Settings.read([path]) if text == YAML else sim.Settings().updated(keys)
        assert sim.summarise(sim.simulate(sim.build(settings)))["mean_wait_s"] >= 0


@hypothesis.given(st.lists(st.lists(st.text("-.0129e", min_size=1, max_size=20), max_size=4)))
def test_the_fast_scanner_reads_as_python_does_or_declines(lines):
    found = scanning.columns("\n".join(map(" \t".join, lines)), [0, 2], 3)
    if found is not None:
        assert found.tolist() == [[float(words[0]), float(words[2])] for words in lines if words]


def test_the_fast_scanner_reads_plain_decimals():
    assert scanning.columns(" 1.10 x -3 y\n\n.5 x 7.", [0, 2], 3).tolist() == [[1.1, -3], [0.5, 7]]


@pytest.mark.parametrize(
    ("given", "mean"),
    [
        ({"type": "exponential", "mean": 0.25, "round": 3}, 0.25),
        ({"type": "normal", "mean": 0, "stdev": 1, "round": 2}, 0.798),
        ({"type": "poisson", "mean": 7}, 7),
        ({"type": "uniform", "min": 0, "max": 1, "round": 1, "request_prob": 0.5}, 0.25),
        ({"type": "pareto", "alpha": 4, "min": 3, "round": 2}, 4),
    ],
)
def test_distributions_have_their_means(given, mean):
    drawn = distributions.Distribution(**given).draw(np.random.default_rng(0), 20_000)
    assert drawn.mean() == pytest.approx(mean, rel=0.03)


def test_swf_keeps_what_was_recorded(saved):
    log = "; MaxProcs: 8\n1 0 70 9 1 -1 -1 1 9 -1 1 5 3 1 1 1 -1 -1\n2 0 -1 9 1 -1 -1 1 9\n"
    work, _ = sim.read_trace(saved(log), processors=4)
    assert work.jobs["recorded_wait"].tolist() == pytest.approx([70, np.nan], nan_ok=True)
    assert (work.text("user").tolist(), work.text("account").tolist()) == (["5", ""], ["3", ""])
    assert work.notes == ("file was recorded on 8 processors, and the pool has 4.",)


def test_a_table_may_give_totals_or_only_nodes(saved):
    table = (
        "job,user,gpu_num,cpu_num,node_num,submit_time,start_time,duration\n"
        "a,ada,3,65,2,13/03/2026 09:00,13/03/2026 09:01,60\n"
        "b,bob,,,2,01/04/2026 09:00,,60\n"
        "c,ada,2,8,,02/04/2026 09:00,,60\n"
    )
    work, _ = sim.read_trace(saved(table))
    assert (work.total(GPUS).tolist(), work.total(CPU)[[0, 2]].tolist()) == ([3, 0, 2], [65e3, 8e3])
    assert work.jobs["whole_nodes"].tolist() == [False, True, False]
    assert (work.jobs["submit"] / 86400).tolist() == [0, 19, 20]
    assert (work.jobs["recorded_wait"][0], work.text("user")[1]) == (60, "bob")


@pytest.mark.parametrize(
    ("models", "waits"),
    [(["NVIDIA-A100-SXM4-80GB", "T4"], [0, 9]), (["A100", "a100_80"], [0, 9]), (["", ""], [0, 0])],
)
def test_a_type_of_gpu_is_found_however_the_nodes_spell_it(saved, models, waits):
    trace = saved("submit,duration,cpu,gpus,gpu_model\n" + "0,9,1,1,a100\n" * 2)
    nodes = [f"cpu=8,gpus=1,gpu_model={name}" for name in models]
    keys = {"workload_traces": str(trace), "cluster_files": nodes}
    assert sim.simulate(sim.build(sim.Settings().updated(keys))).waits.tolist() == waits
