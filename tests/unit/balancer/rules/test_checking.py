import json
import re
import textwrap

import pytest
from typer.testing import CliRunner

from balancer import saving
from balancer.rules import files, trials
from sluice.cli import rules
from sluice.core.errors import SluiceError
from tests.unit.balancer.rules import pools
from tests.unit.balancer.rules.pools import BATCH, free, job, moment, pool, serving

HOSTS = [free("gpu-1", idle_since=pools.MONDAY_NOON - 9), serving("cpu", BATCH, 4)]
POOL = pool(HOSTS, [job("job \x1b1", HOSTS)], time_zone="Europe/Athens")
OFFICE = (pools.EXAMPLES / "office-hours.clp").read_text()


def manifest(text, name="demo"):
    head = (
        f"kind: Balancer\nmetadata: {{name: {name}}}\nspec:\n  timeZone: Asia/Tokyo\n  rules: |\n"
    )
    return head + textwrap.indent(text, "    ")


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rules, "_observe", lambda *_: POOL)

    def run(text, *arguments):
        (tmp_path / "file").write_text(text)
        return CliRunner().invoke(rules.app, ["check", "file", *arguments], catch_exceptions=False)

    return run


def test_it_shows_what_the_rules_change_on_a_saved_snapshot(check, tmp_path):
    CliRunner().invoke(rules.app, ["snapshot", "--balancer", "demo", "-o", "pool.json"])
    assert saving.read(tmp_path / "pool.json") == POOL
    result = check(OFFICE.replace("(count 2)", "(count 1)"), "--snapshot", "pool.json")
    assert result.exit_code == 0
    assert "Monday 2027-01-11 14:00 in Europe/Athens" in result.output
    assert "  gpus-in-office-hours: keep 1 of gpu-1 in cloud-workers\n" in result.output
    assert re.search(r"^- .*gpu-1 to hpc-compute, for job \?1", result.output, re.M)
    assert re.search(r"^\+ .*gpu-1 to cloud-workers", result.output, re.M)


def test_a_name_that_the_terminal_cannot_show_is_no_crash(tmp_path):
    (tmp_path / "pool").write_text(saving.dump(pool(HOSTS, [job("job Zoë", HOSTS)])))
    (tmp_path / "rules").write_text(OFFICE)
    arguments = ["check", str(tmp_path / "rules"), "--snapshot", str(tmp_path / "pool")]
    assert "job Zo?" in CliRunner(charset="ascii").invoke(rules.app, arguments).output


def test_the_clock_can_be_set_in_the_manifests_zone(check):
    result = check(manifest(OFFICE), "--balancer", "demo", "--at", "Sat 9:30")
    assert "Saturday 2027-01-16 09:30 in Asia/Tokyo" in result.output
    assert "gpus-in-office-hours: nothing" in result.output
    assert "make no difference" in result.output


def test_refused_proposals_are_shown_and_fail_the_check(check):
    text = '(defrule r => (println "hello") (assert (pack (group "wbe")) (hold (hosts "cpu" "x"))))'
    result = check(text, "--balancer", "demo")
    assert result.exit_code == 1
    assert "Printed:\n  hello\n" in result.output
    assert "no group wbe.\n  Rule r: the pool has no Host x.\n" in result.output


def test_the_manuals_rules_load_without_a_cluster(check):
    page = (pools.EXAMPLES.parents[1] / "docs" / "rules.md").read_text()
    text = "".join(re.findall(r"^ *\(defrule.*?(?=```)", page, re.M | re.S))
    assert check(text).output.startswith("file: 2 rules loaded.\n")


def test_a_mistake_in_a_manifest_has_the_files_line_where_it_has_one(check):
    text = "\n(defrule r\n  => (system))\n"
    with pytest.raises(SluiceError, match=r"^file:8: `system`"):
        check(manifest(text))
    with pytest.raises(SluiceError, match=r"^file: spec.rules: Line 3: `system`"):
        check(json.dumps({"kind": "Balancer", "spec": {"rules": text}}))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(encoding):
    two = f"{manifest('', 'other')}---\n{manifest(OFFICE)}".replace("\n", "\r\n").encode(encoding)
    assert files.read(two, "demo") == (OFFICE, 12, "Asia/Tokyo")
    assert files.read(OFFICE.encode(encoding)) == (OFFICE, 1, None)
    with pytest.raises(SluiceError, match="choose one of them"):
        files.read(two)


def test_setting_the_clock_makes_nothing_older():
    assert trials.parse_moment("23:00", POOL) == moment("2027-01-11T21:00Z")
    assert trials.parse_moment("2030-07-01 12:00", POOL) == moment("2030-07-01T09:00Z")
    assert trials.parse_moment("2030-07-01t12:00z", POOL) == moment("2030-07-01T12:00Z")
    for text in ("25:00", "someday 9:00", "night", "0001-01-01"):
        with pytest.raises(SluiceError, match="Cannot read the time"):
            trials.parse_moment(text, POOL)
    later = trials.at(POOL, POOL.now + 500)
    assert (later.now - later.hosts[0].idle_since, later.now - later.waiting[0].since) == (9, 0)
