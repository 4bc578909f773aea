import contextlib
import datetime
import json
import re

import hypothesis
import numpy as np
import pytest
import yaml
from hypothesis import strategies as st

import simulator as sim
from simulator.inputs import cells, text, traces, values
from simulator.inputs.sacct import fields
from simulator.model import CPU, GPUS, MEMORY
from sluice.core.errors import SluiceError
from tests.unit.simulator import dumps

JOBS = dumps.history(60)
FULL = f"{dumps.FORMAT} AllocTRES ReqTRES Constraints"
STEPS = ("batch", "extern", "0")
HEADER = "JobID|State|Submit|Start|Elapsed|Timelimit|NNodes|NCPUS|AllocTRES\n"


def at(clock):
    return f"2026-03-02T{clock}:00"


@pytest.fixture
def read(saved):
    def reading(*contents, **columns):
        files = [saved(content, f"dump{index}") for index, content in enumerate(contents)]
        return traces.read_all(files, columns)[0]

    return reading


def check(work, jobs=JOBS, but=""):
    found = {
        "id": work.names,
        "user": work.text("user"),
        "partition": work.text("partition"),
        "eligible": work.jobs["submit"] + work.origin,
        "submit": work.jobs["submit"] + work.origin - work.jobs["held"],
        "start": work.jobs["submit"] + work.origin + work.jobs["recorded_wait"],
        "run": work.jobs["duration"],
        "limit": work.jobs["estimate"],
        "nodes": work.jobs["tasks"],
        "cpus": work.total(CPU) / 1000,
        "memory": work.total(MEMORY),
        "gpus": work.total(GPUS),
    }
    for field in found.keys() - but.split():
        assert found[field].tolist() == [job[field] for job in jobs], field
    assert not work.skipped


@pytest.mark.parametrize("steps", [(), STEPS])
@pytest.mark.parametrize("delimiter", ["|", ",", ";", "\t", "^|^", "§"])
@pytest.mark.parametrize("closed", [False, True])
def test_parsable(read, delimiter, closed, steps):
    work = read(dumps.text(JOBS, FULL, delimiter=delimiter, end=delimiter * closed, steps=steps))
    check(work)
    assert not work.notes


@pytest.mark.parametrize("steps", [(), STEPS])
def test_fixed_width_with_cells_that_are_cut_or_overflow(read, steps):
    jobs = [job | {"name": "größe ändern"} for job in dumps.history(1200, first_id=41000123)]
    dump = dumps.text(jobs, f"{dumps.FORMAT} AllocTRES", delimiter="", steps=steps)
    assert "41000123_10+" in dump and " 11-14:" in dump
    work = read(dump)
    check(work, jobs, but="id memory gpus")
    assert "1,200 jobs have their resources cut short" in work.notes[0]


def test_tasks_of_an_array_whose_ids_are_cut_are_neither_merged_nor_doubled(read):
    tasks = [JOBS[0] | {"id": f"41000123_{task}"} for task in range(1000, 1005)]
    dump = dumps.text(tasks, delimiter="", steps=STEPS)
    assert len(read(dump)) == len(read(dump + dump)) == len(read(dump, dump)) == 5
    with pytest.raises(SluiceError, match=r"line 3, JobID: .* cannot be told from their steps"):
        read(dumps.text(tasks, "JobID Submit Elapsed NCPUS", delimiter="", steps=STEPS))


@pytest.mark.parametrize("version", [37, 38, 39, 40, 44])
def test_json_and_yaml(read, version):
    document = dumps.document(JOBS, version)
    check(read(document))
    check(read(yaml.safe_dump(json.loads(dumps.document(JOBS[:5], version)))), JOBS[:5])


@pytest.mark.parametrize(
    "form",
    ["%s", "%F %T", "%FT%T%z", "%d.%m.%Y %T", "%a %b %d %T %Y", "%Y/%m/%d-%T", "%m/%d/%y %r"],
)
def test_slurm_time_format(read, form):
    check(read(dumps.text(JOBS, FULL, dates=form)))


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("%F", "time of day"),
        ("%d %b %H:%M", "with its year"),
        ("%T", "SLURM_TIME_FORMAT"),
        ("%d/%m/%Y %T", "the month"),
    ],
)
def test_a_time_format_that_loses_the_date_is_refused(read, form, message):
    with pytest.raises(SluiceError, match=f"line 2, Submit: .*{message}"):
        read(dumps.text(JOBS[:1], "JobID Submit Elapsed NCPUS", dates=form))


@pytest.mark.parametrize("steps", [(), STEPS])
@pytest.mark.parametrize("delimiter", ["|", ""])
@pytest.mark.parametrize(
    ("names", "but"),
    [
        (dumps.FORMAT, ""),
        ("JobID NCPUS Timelimit Start Eligible Submit NNodes Elapsed", ""),
        ("JobID Submit Start Elapsed Timelimit NNodes NCPUS", "eligible"),
        ("JobID Submit Start End NNodes NCPUS", "eligible limit"),
    ],
)
def test_with_no_header(read, names, but, delimiter, steps):
    jobs = sorted(JOBS, key=lambda job: job["submit"]) if but else JOBS
    work = read(dumps.text(jobs, names, delimiter=delimiter, header=False, steps=steps))
    check(work, jobs, but=f"user partition memory gpus {but}")
    assert "has no header, so its columns are taken to be JobID" in work.notes[0]


@pytest.mark.parametrize(
    "as_saved",
    [
        lambda dump: dump,
        lambda dump: dump.replace("\n", "|\n"),
        lambda dump: f"# Exported for March\n\n{dump}",
        lambda dump: re.sub(r"(?<=\d)T", " ", dump),
        lambda dump: re.sub(r"[^|\n]+", r'"\g<0>"', dump),
    ],
)
def test_the_manuals_columns_are_known_without_their_header(read, as_saved):
    names = fields.COMMAND.split()[-1].replace(",", " ")
    check(read(as_saved(dumps.text(JOBS, names, header=False))))


@pytest.mark.parametrize("lists", ["cpu=8,node=1|cpu=1,node=1", "cpu=1,node=1|cpu=8,node=1"])
def test_with_no_header_the_larger_list_is_what_was_allocated(read, lists):
    assert read(f"1|{at('09:00')}|01:00:07|{lists}\n").total(CPU).tolist() == [8000]


def test_with_no_ids_the_waits_show_whether_there_are_steps(read):
    names = "Submit Start End NCPUS"
    assert len(read(dumps.text(JOBS, names))) == len(JOBS)
    with pytest.raises(SluiceError, match="cannot be told from their steps"):
        read(dumps.text(JOBS, names, steps=STEPS))


@pytest.mark.parametrize("known", [f"End|{at('10:30')}", "Planned|00:30:00", "Reserved|00:30:00"])
def test_the_recorded_wait_needs_no_start(read, known):
    heading, cell = known.split("|")
    work = read(f"JobID|Submit|Elapsed|NCPUS|{heading}\n1|{at('09:00')}|01:00:00|1|{cell}\n")
    assert work.jobs["recorded_wait"].tolist() == [1800]


def test_a_pasted_header_may_have_lost_its_indent(read):
    dump = dumps.text(JOBS, f"State {dumps.FORMAT.replace('State ', '')}", delimiter="")
    check(read(dump.lstrip()), but="memory gpus")


def test_a_metered_jobs_energy_changes_nothing(read):
    check(read(dumps.text([job | {"metered": True} for job in JOBS], FULL)))


def test_a_change_of_the_clocks_is_noticed_and_lengthens_no_job(read):
    night = "2026-03-29T01:30:00|2026-03-29T01:30:00|2026-03-29T03:30:00"
    work = read(f"JobID|Submit|Start|End|Elapsed|NCPUS\n1|{night}|01:00:00|1\n")
    assert work.jobs["duration"].tolist() == [3600] and "TZ=UTC" in work.notes[0]


def test_a_job_with_no_limit_is_planned_as_backfill_plans_it(read):
    document = json.loads(dumps.document(JOBS[:1], 44))
    document["jobs"][0]["time"]["limit"] = {"set": False, "infinite": True, "number": 0}
    assert read(json.dumps(document)).jobs["estimate"].tolist() == [365 * 86400]


def test_a_dump_as_pandas_saves_it(read):
    work = read(
        "JobID,Submit,Elapsed,Timelimit,NCPUS\n1,2026-03-02 09:00:00,1 days 00:00:05,3 days,1"
    )
    assert work.jobs[["duration", "estimate"]].tolist() == [(86405, 3 * 86400)]


def test_columns_that_values_cannot_tell_need_a_header(read):
    with pytest.raises(SluiceError, match=r"no header, .* which column is Submit"):
        read(dumps.text(JOBS, "JobID Start End Elapsed NCPUS", header=False))


@pytest.mark.parametrize("block", [text.MAX_LINE, 1024])
def test_dumps_of_any_forms_join_and_overlap(read, monkeypatch, block):
    monkeypatch.setattr(text, "MAX_LINE", block)
    raw = "NCPUS User Partition JobID ElapsedRaw TimelimitRaw Submit Eligible Start AllocTRES"
    parts = [
        dumps.text(JOBS[:20], FULL, steps=STEPS),
        dumps.text(JOBS[15:30], FULL, header=False),
        dumps.text(JOBS[25:40], delimiter=""),
        dumps.text(JOBS[35:], raw, delimiter=";", end=";", dates="%s"),
    ]
    for work in (read("".join(parts)), read(*parts)):
        check(work, but="memory gpus")
        assert work.notes == ("15 records repeat others, as dumps overlap, and count once.",)
    check(read(dumps.document(JOBS[:30], 40) + dumps.document(JOBS[20:50], 44), parts[-1]))


def test_a_header_at_the_end_of_a_block_finds_its_ruler(read, monkeypatch):
    first = dumps.text(JOBS[:30], FULL)
    monkeypatch.setattr(text, "MAX_LINE", len(first) + 5)
    check(read(first + dumps.text(JOBS[30:], delimiter="")), but="memory gpus")


@pytest.mark.parametrize(
    "odd",
    [
        {"constraints": "zen3|zen4"},
        {"name": "a|b||c", "constraints": "[x|y]"},
        {"name": '"quoted'},
        {"name": "two\nlines|more"},
        {"constraints": "cat <<E\n1|2\nE"},
    ],
)
def test_users_text_may_hold_the_delimiter(read, odd):
    check(read(dumps.text([job | odd for job in JOBS], FULL, steps=STEPS)))


def test_other_jobs_tell_which_cell_holds_the_delimiter(read):
    names = "JobID JobName User Constraints Submit Elapsed NCPUS"
    jobs = [job | {"user": "ada"} for job in JOBS[:3]]
    jobs[0] |= {"name": "a|b"}
    jobs[1] |= {"constraints": "a|b"}
    assert set(read(dumps.text(jobs, names)).text("user")) == {"ada"}
    with pytest.raises(SluiceError, match=r"line 2: a cell holds '\|', and it is not clear which"):
        read(dumps.text(jobs[:1], names))


def test_as_a_terminal_or_a_spreadsheet_saves_it(read):
    dump = dumps.text(JOBS, FULL)
    quoted = "".join('"' + line.replace("|", '","') + '"\r\n' for line in dump.splitlines())
    check(read(f"March,,\n\n{quoted},,,\n".encode("utf-16")))
    check(read(dump.replace("|\n", "\n").replace("|", " | ")))
    work = read(f"$ sacct -P -o JobID,Submit\n{dumps.text(JOBS)}sacct: error: lost\n")
    assert (len(work), work.notes[0][:31]) == (60, "1 lines of dump0, from line 63,")


def test_jobs_that_never_started_or_still_run(read):
    work = read(
        f"{HEADER}1|RUNNING|{at('09:00')}|{at('09:10')}|00:20:00|UNLIMITED|1|1|\n"
        f"2_[1-9%2]|PENDING|{at('09:00')}|Unknown|00:00:00|Partition_Limit|1|1|\n"
        f"3|CANCELLED by 7|{at('09:00')}|None|00:00:00|01:00:00|1|1|\n"
        f"4|CANCELLED by 7|{at('09:00')}|{at('09:05')}|00:00:00|01:00:00|1|1|\n"
        f"5|FAILED|{at('09:00')}|{at('09:05')}|INVALID|01:00:00|1|1|\n"
        f"6+0|COMPLETED|{at('09:01')}|{at('09:05')}|00:01:00|01:00:00|1|2K|\n"
    )
    assert work.jobs[["duration", "estimate"]].tolist() == [(1200, 365 * 86400), (60, 3600)]
    assert work.total(CPU).tolist() == [1000, 2_048_000]
    assert work.skipped == {"never started": 3, "no run time": 1}
    assert [note[:19] for note in work.notes] == ["1 jobs still ran at", "1 jobs are parts of"]


@pytest.mark.parametrize(
    ("records", "runs"),
    [
        # It waited, ran and had ended, in three dumps.
        ("PENDING 09:00 - 00:00, RUNNING 09:00 10:00 00:30, TIMEOUT 09:00 10:00 02:00", [(0, 2)]),
        ("COMPLETED 09:00 10:00 02:00, RUNNING 09:00 10:00 00:30", [(0, 2)]),
        # Cut in two by --truncate.
        ("COMPLETED 09:00 10:00 01:00, COMPLETED 09:00 11:00 02:00", [(0, 3)]),
        # Requeued, with a new Submit or with the old one.
        ("NODE_FAIL 09:00 09:00 01:00, COMPLETED 10:00 12:00 02:00", [(0, 1), (1, 2)]),
        ("REQUEUED 09:00 09:00 01:00, COMPLETED 09:00 10:00 02:00", [(0, 1), (1, 2)]),
    ],
)
def test_records_of_one_job(read, records, runs):
    rows = [
        f"7|{state}|{at(submit)}|{'Unknown' if start == '-' else at(start)}|{run}:00||1|1|\n"
        for state, submit, start, run in map(str.split, records.split(","))
    ]
    work = read(HEADER + "".join(rows))
    assert work.jobs[["submit", "duration"]].tolist() == [(a * 3600, b * 3600) for a, b in runs]
    assert not work.skipped and not any("still ran" in note for note in work.notes)


@pytest.mark.parametrize(
    ("names", "cells", "tasks", "totals", "types"),
    [
        ("AllocTRES", "cpu=48,gres/gpu=1,mem=96G,node=2", 2, [48, 98304, 1], []),
        ("AllocTRES", "cpu=4,gres/gpu:a100=1,gres/gpumem=9G,node=1", 1, [4, 0, 1], ["a100"]),
        ("AllocTRES|ReqTRES", "cpu=4,gres/gpu:t4=1,node=1|cpu=1,gres/gpu=1", 1, [4, 0, 1], []),
        ("AllocTRES|ReqTRES", "cpu=7,mem=7G,node=3|cpu=7,node=1", 7, [7, 7168, 0], []),
        ("NNodes|NCPUS|ReqMem|ReqGRES", "2|8|1.50Gc|gpu:k80:2", 2, [8, 12288, 4], ["k80"]),
        ("NNodes|NCPUS|ReqMem|AllocGRES", "2|8|2Gn|7696487:2,mic:1", 2, [8, 4096, 2], []),
        ("AllocCPUS|ReqMem", "16|0?", 16, [16, 0, 0], []),
    ],
)
def test_resources_as_each_release_prints_them(read, names, cells, tasks, totals, types):
    work = read(f"JobID|Submit|Elapsed|{names}\n1|{at('09:00')}|01:00:00|{cells}\n")
    assert [work.total(CPU)[0] / 1000, work.total(MEMORY)[0], work.total(GPUS)[0]] == totals
    asked = [name for bit, name in enumerate(work.gpu_models) if work.jobs["gpu_models"] >> bit & 1]
    assert (work.jobs["tasks"][0], asked) == (tasks, types)


def test_a_named_column_leaves_the_rest_as_it_is(read):
    dump = dumps.text(JOBS, FULL, steps=STEPS)
    work = read(dump, submit="Eligible", duration="Elapsed", nodes="NNodes", processors="NCPUS")
    check(work, but="submit")
    work = read(dump, submit="Submit", name="JobName")
    assert (work.origin, work.names[0]) == (min(job["submit"] for job in JOBS), "solve it")
    unsubmitted = dumps.text(JOBS, "JobID Start Elapsed NCPUS", steps=STEPS)
    assert len(read(unsubmitted, submit="Start", processors="NCPUS")) == len(JOBS)
    with pytest.raises(SluiceError, match="--column: it names headings, and this trace has none"):
        read(dumps.document(JOBS, 40), submit="Eligible")


@pytest.mark.parametrize(
    ("dump", "message"),
    [
        (dumps.text(JOBS, "JobID JobName Partition NCPUS State"), "Submit: it is missing. Use `"),
        (dumps.text(JOBS, "JobID Submit Elapsed"), "AllocTRES: it is missing"),
        (dumps.text(JOBS)[:-30], "line 61: .* Check that the file is complete"),
        (dumps.text(JOBS) + dumps.text(JOBS, FULL, header=False), "line 62: .* has its header"),
        (dumps.text(JOBS).replace("-03-02T", "-02-30T"), "line 2, Submit: '2026-02-30T"),
        (dumps.document(JOBS, 40)[:-300], "not valid JSON: .* Is it complete"),
        ('{"jobs": [{"job_id": 1, "job_state": "RUNNING"}]}', "no job as `sacct --json` prints"),
        ('{"jobs": [' + "[" * 50_000, "nests more than"),
        (HEADER, "it has no jobs"),
        (dumps.text(JOBS, "JobID Submit Elapsed AllocTRES", delimiter=""), "60 .resources cut"),
        (dumps.text(JOBS, header=False, dates="%d.%m.%Y %T"), "line 1: it has no header"),
        ("$ sacct --json\n" + dumps.document(JOBS, 40), "line 1: this line is not JSON"),
        (f"{HEADER}1|FAILED|46083.375||01:00:00||1|1|\n", "spreadsheet's count of days"),
    ],
    ids=range(13),
)
def test_a_bad_dump_is_located(read, dump, message):
    with pytest.raises(SluiceError, match=message):
        read(dump)


@hypothesis.given(
    st.sampled_from(
        [
            dumps.text(JOBS[:2], FULL, steps=["0"]),
            dumps.text(JOBS[:2], delimiter=""),
            dumps.text(JOBS[:3], header=False),
            dumps.text(JOBS[:3], delimiter="", header=False),
            dumps.document(JOBS[:1], 44),
        ]
    ),
    st.integers(0, 700),
    st.integers(0, 30),
    st.sampled_from([*'\n",|;:-[{}+9e. ', "1e999", "null", "9" * 30, "", "é"]),
)
def test_a_damaged_dump_is_read_or_refused_but_never_crashes(read, dump, place, cut, put):
    with contextlib.suppress(SluiceError):
        assert (read(dump[:place] + put + dump[place + cut :]).jobs["duration"] > 0).all()


@hypothesis.given(
    st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2099, 12, 31)),  # noqa: DTZ001
    st.lists(st.text("0123456789:-", max_size=12)),
)
def test_the_compiled_times_are_pythons(moment, clocks):
    date = moment.isoformat(timespec="seconds")
    assert cells.Column.of([date]).times(dates=True).tolist() == [values.instant(date)]
    clocks += [date[11:], date[8:].replace("T", "-")]
    found = cells.Column.of(clocks).times(dates=False)
    assert np.isfinite(found[-2:]).all()
    assert all(
        t in (cells.DECLINED,) or t == values.seconds(c) for t, c in zip(found, clocks, strict=True)
    )


@hypothesis.given(st.lists(st.lists(st.text("ab", max_size=20))))
def test_a_vocabulary_gives_each_cell_back(batches):
    words = cells.Vocabulary(str)
    for batch in batches:
        assert [words.values[code] for code in words.codes(cells.Column.of(batch))] == batch
    assert len(set(words.values)) == len(words.values)


def test_a_job_arrives_when_it_is_eligible(read):
    rows = [f"{n}|{at('09:00')}|{at(f'1{n}:00')}|01:00:00|8\n" for n in range(3)]
    work = read("JobID|Submit|Eligible|Elapsed|NCPUS\n" + "".join(rows))
    assert not sim.simulate(sim.Scenario(sim.read_nodes("cpu=8"), work)).waits.any()
