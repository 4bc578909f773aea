import asyncio
import gzip
import json
import tempfile

import pytest

from simulator import policies
from sluice.core import shipped
from sluice.core.errors import SluiceError
from sluice.dashboard.routes import simulations
from sluice.dashboard.simulating import comparing, tasks, workers

EXAMPLES = shipped.EXAMPLES / "simulator"
NODES = {"count": 2, "cpus": 1, "memoryGib": 1}
TRACE = b"submit,duration,nodes\n0,100,1\n1,100,2\n2,50,1\n"


def compare(folder, data=b"", **fields):
    question = {"workload": "upload", "policies": ["fcfs", "easy"], "file": "mine.csv"} | fields
    task = tasks.Comparison(question=question, examples=EXAMPLES, folder=folder)
    task.trace.write_bytes(data)
    return comparing.compare(task, None, "default")


def waits(answer):
    return next(figure["mean"] for figure in answer["figures"] if figure["name"] == "mean_wait_s")


def asking(**fields):
    question = {"workload": "upload", "policies": ["easy"], "nodes": NODES} | fields
    return {"question": json.dumps(question)}


def test_the_offered_policies_are_the_simulators_own():
    offered = {side: set(names) for side, names in tasks.POLICIES.items()}
    # That one is for a site's slurm.conf, which the page does not take.
    batch = {*policies.BATCH_POLICIES} - {"slurm"}
    assert offered == {"Slurm": batch, "Kubernetes": {*policies.POD_POLICIES}}


@pytest.mark.parametrize("name", sorted(tasks.WORKLOADS.keys() - {tasks.LIVE, tasks.UPLOAD}))
def test_each_example_tells_its_first_policies_apart(tmp_path, name):
    answer = compare(tmp_path, workload=name, policies=tasks.WORKLOADS[name]["policies"])
    assert len(set(waits(answer))) > 1 and answer["notes"] == []
    json.dumps(answer, allow_nan=False)


@pytest.mark.parametrize("data", [TRACE, gzip.compress(TRACE), TRACE.decode().encode("utf-16")])
def test_an_upload_is_read_however_it_was_saved(tmp_path, data):
    answer = compare(tmp_path, data, nodes=NODES, policies=["fcfs", "easy", "best-fit"])
    assert waits(answer)[:2] == [99, 33]
    assert answer["notes"] == [
        "best-fit is for Kubernetes, and this workload has nothing for that side."
    ]


def test_a_log_can_name_its_own_machine(tmp_path):
    log = "; MaxProcs: 1\n" + "".join(f"{n} 0 0 10 1 -1 -1 1 10{' -1' * 9}\n" for n in (1, 2))
    assert waits(compare(tmp_path, log.encode())) == [5, 5]
    with pytest.raises(SluiceError, match=r"mine\.csv names no machine"):
        compare(tmp_path, TRACE)


def test_errors_name_the_visitors_file_and_a_bomb_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(comparing, "MAX_UNPACKED_BYTES", 1 << 20)
    for data, words in (
        (b"submit,nodes\n1,1\n", "line 1"),
        (gzip.compress(TRACE * 10**5), "1 MiB"),
    ):
        with pytest.raises(SluiceError, match=rf"^mine\.csv.*{words}"):
            compare(tmp_path, data, nodes=NODES)


@pytest.mark.parametrize(
    "fields",
    [
        {"policies": ["/tmp/mine.py:place"]},
        {"policies": ["easy"] * 7},
        {"workload": "../hpc"},
        {"nodes": NODES | {"count": "1,kind=x"}},
    ],
)
async def test_only_what_is_offered_can_be_asked(serve, fields):
    page = await (await serve()).sign_in()
    status, answer = await page.ask("POST", "/simulations", params=asking(**fields), data=TRACE)
    assert status == 400 and answer["error"].startswith("Correct the ")


async def test_each_visitor_has_one_turn_and_all_have_two(monkeypatch):
    async def take(name):
        async with pool.turn(name):
            return name

    pool = workers.Workers(in_lab=False)
    async with pool.turn("ann"):
        next_question = asyncio.create_task(take("ann"))
        await asyncio.sleep(0)
        monkeypatch.setattr(workers, "HANDOVER_SECONDS", 0)
        async with pool.turn("bo"):
            for name, words in (("ann", "You have a simulation"), ("cy", "2 simulations")):
                with pytest.raises(SluiceError, match=words):
                    await take(name)
    assert await next_question == "ann"


async def test_uploads_have_a_size_and_simulations_a_time(serve, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(simulations, "MAX_UPLOAD_BYTES", 1000)
    page = await (await serve()).sign_in()

    def upload(data):
        return page.ask("POST", "/simulations", params=asking(), data=data)

    async def of_unstated_length():
        yield TRACE * 99

    assert [(await upload(data))[0] for data in (TRACE * 99, of_unstated_length())] == [413, 413]
    assert waits((await upload(TRACE))[1]) == [33]
    monkeypatch.setattr(workers, "LONGEST_SECONDS", 0.001)
    assert "took over 0.001 s" in (await upload(TRACE))[1]["error"]
    assert list(tmp_path.iterdir()) == []
