import json

import numpy as np
import pytest

import simulator as sim
from simulator import studies
from simulator.outputs import report, wording
from tests.unit.simulator.commands import sluice_sim


def variants_of(work, nodes="cpu=1"):
    summary = sim.summarise(sim.simulate(sim.Scenario(sim.read_nodes(nodes), work)))
    return studies.aggregate([studies.Trial({}, sim.Settings(), 0)], [summary])


def test_what_never_ran_comes_first(tmp_path):
    (trace := tmp_path / "t.csv").write_text(
        "name,submit,duration,nodes,cpu\nbig,0,60,1,40\na,0,86400,1,1\nb,0,60,1,1\n"
    )
    words = ("run", "--trace", trace, "--nodes", "count=100,cpu=36")
    said = " ".join(sluice_sim(*words, "--report", tmp_path / "r.html").split())
    assert said.startswith("1 job never ran ('big'): no node of Slurm's has 40 CPUs.")
    assert "Mean wait > 8.0 h Mean wait of the work that ran 0.0 s" in said
    page = (tmp_path / "r.html").read_text()
    assert page.index("1 job never ran") < page.index("<table")
    (cause,) = json.loads(sluice_sim(*words, "-o", "json"))["never_ran"]
    assert (cause["jobs"], cause["names"]) == (1, ["big"])


def test_work_that_never_ran_lowers_no_mean():
    late = sim.Workload.of([0, 0, 200], [100, 100, 5], cpu=[1000, 1000, 9000])
    assert sim.simulate(sim.Scenario([sim.Node("n", 1000)], late)).waits.tolist() == [0, 100, 100]
    (alone,) = variants_of(sim.Workload.of([0], 3600, cpu=9000))
    assert alone["mean"]["mean_wait_s"] == 3600


def test_variants_that_leave_out_different_work_are_not_to_be_compared(tmp_path):
    (log := tmp_path / "log.swf").write_text(
        "".join(f"{size} 0 0 9 {size} -1 -1 {size} 9{' -1' * 9}\n" for size in (1, 8))
    )
    sizes = 'cluster_files="cpu=4","cpu=8"'
    said = sluice_sim("sweep", "--trace", log, "--vary", sizes, "--workers", 1)
    assert said.startswith("With cluster_files=cpu=4, 1 ")


def test_recorded_waits_stand_beside_simulated_ones_over_the_same_jobs():
    work = sim.Workload.of(
        [0, 0, 0],
        3600,
        side=sim.Side.SLURM,
        partition=["a.b", "<c>", "<c>"],
        recorded_wait=[0, 5 * 3600, np.nan],
    )
    variants = variants_of(work)
    assert wording.beside_the_record(variants) == [
        ["Mean wait", "Jobs", "Recorded", "Simulated"],
        ["All", "2", "2.5 h", "0.5 h"],
        ["Partition <c>", "1", "5.0 h", "1.0 h"],
        ["Partition a.b", "1", "0.0 s", "0.0 s"],
    ]
    assert "80% shorter than the recorded" in wording.caution(variants)[0]
    assert "Partition &lt;c&gt;" in report.render(variants, {})


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [
        ([9000, 1800], ["2.5 h", "0.5 h"]),
        ([9000, 60], ["150.0 min", "1.0 min"]),
        ([0, 30], ["0.0 s", "30.0 s"]),
        ([900000, 2], ["250.0 h", "0.0 h"]),
    ],
)
def test_a_row_has_one_unit(seconds, shown):
    assert list(map(wording.in_one_unit(seconds), seconds)) == shown
