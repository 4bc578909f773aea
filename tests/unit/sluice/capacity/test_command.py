import json
import re
import shlex

import pytest
import typer.testing

from sluice.cli import main
from sluice.core.errors import SluiceError
from tests.support import ROOT

EXAMPLE = ROOT / "examples/capacity"
MANUAL = (ROOT / "docs/capacity.md").read_text()


def sluice(*words):
    done = typer.testing.CliRunner().invoke(main.app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def test_the_manuals_example_gives_the_whole_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    _, *words, _ = shlex.split(re.search("(?m)^sluice capacity .*--report .*", MANUAL)[0])
    done = sluice(*words, tmp_path / "r.html")
    said = " ".join(done.stdout.split())
    assert said.startswith("1 job never ran ('1289'): no node is in the partition bigmem.")
    today, split, shared = map(float, re.search(r"all work (\S+) h (\S+) h (\S+) h", said).groups())
    assert max(split, shared) < today
    assert re.search(r"buy \d+ nodes?,? .*without it", said)
    assert re.search(r"Partition cpu 214 8\.4 h \S+ h .*Partition gpu 74 5\.6 h", said)
    assert "Sizing the pool with Sluice" in done.stderr
    page = (tmp_path / "r.html").read_text()
    assert "What is assumed" in page and "<script" not in page and "//" not in page


def test_a_table_of_jobs_gives_versioned_json_and_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("submit,duration,nodes,cpu\n" + "0,1h,1,4\n" * 4)
    words = ("capacity", "--trace", "t.csv", "--nodes", "count=1,cpu=4", "--target-wait", "30m")
    found = json.loads(sluice(*words, "-o", "json").stdout)
    assert (found["version"], found["confidence"]) == (1, "unknown")
    assert (found["today"]["mean_wait_s"], found["buy_without_sluice"]["nodes"]) == (5400, 1)
    assert (tmp_path / "sluice-capacity.html").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "Pass the site's history"),
        ("--sacct sacct.txt", "needs today's nodes"),
        ("--sacct sacct.txt --slurm-conf slurm.conf --nodes nodes.json", "no pods"),
        ("--sacct sacct.txt --pods pods.json --nodes nodes.json", "Slurm has no nodes"),
        ("--sacct sacct.txt --slurm-conf slurm.conf --report slurm.conf", "is an input"),
        ("--sacct sacct.txt --slurm-conf slurm.conf --target-wait soon", "takes a time"),
        ("--sacct sacct.txt --slurm-conf slurm.conf --buy count=4,cpu=8", "one node"),
    ],
)
def test_a_question_that_cannot_be_answered_says_what_is_missing(
    words, said, tmp_path, monkeypatch
):
    monkeypatch.chdir(EXAMPLE)
    with pytest.raises(SluiceError, match=said):
        sluice("capacity", "--report", tmp_path / "r.html", *words.split())


def test_the_simulator_takes_the_same_files(monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    files = "--trace sacct.txt --trace pods.json --slurm-conf slurm.conf --nodes nodes.json"
    found = json.loads(sluice("sim", "run", *files.split(), "-o", "json").stdout)
    assert (found["slurm"]["jobs"], found["kubernetes"]["jobs"], found["unplaced"]) == (289, 130, 1)
    cpu = found["partitions"]["cpu"]["recorded"]
    assert cpu["simulated_mean_wait_s"] == pytest.approx(cpu["mean_wait_s"], rel=0.2)
