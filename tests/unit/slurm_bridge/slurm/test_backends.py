"""How the back ends fail, against fakes. tests/conformance.py has how they work, on real Slurm."""

import asyncio
import http.server
import json
import os
import pathlib
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_bridge.runner import threads
from slurm_bridge.slurm import accounts, parsing
from slurm_bridge.slurm.backends import (
    choosing,
    descriptions,
    direct,
    enforcement,
    rest,
    rest_client,
    tokens,
    workers,
)
from slurm_bridge.slurm.budgets import Budget
from slurm_bridge.slurm.errors import Busy, Outage

ACCOUNT = accounts.Account("ada", os.getuid(), os.getgid(), (), "/")
OPTIONS = {"job-name": "pod-a", "chdir": "/", "nodes": "1", "ntasks": "1"}
FAKE_COMMAND = """#!/bin/sh
cd "${0%/*}"; name=${0##*/}; echo "$name $1" >> calls
case "$name $1" in
  "scontrol token") echo "SLURM_JWT=secret.number.n$(grep -c token calls)";;
  "scontrol show") echo 'SLURM_VERSION = 24.11.5';;
  sbatch*) [ -e full ] && echo QOSMaxSubmitJobPerUserLimit >&2 && exit 1; echo 99;;
esac
"""
FAKE_PYSLURM = """
import os, pathlib, time, types
def spell(value, kind=""): return value and f"gres:{{kind}}:{{int(value)}}"
utils = types.SimpleNamespace(cstr=types.SimpleNamespace(from_gres_dict=spell))
__version__ = "{version}.0"
class RPCError(Exception): pass
def slurm_api_version(): return tuple(map(int, __version__.split(".")))
class JobSubmitDescription:
    def __init__(self, script, **fields): self.script, self.fields = script, fields
    def submit(self):
        used = spell if "compiled" in self.script else utils.cstr.from_gres_dict
        tres = [used(self.fields.get(name)) for name in ("gres_per_node", "gpus_per_task")]
        pathlib.Path(__file__).with_name("tres").write_text(repr(tres))
        pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
        print("noise", flush=True)
        exec(self.script)
        return 7
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in ("sbatch", "scancel", "scontrol", "squeue"):
        (tmp_path / name).write_text(FAKE_COMMAND)
        (tmp_path / name).chmod(0o755)
    for name in ("calls", "slurm.conf"):
        (tmp_path / name).touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    return tmp_path


def calls(site, command):
    return (site / "calls").read_text().count(command)


class FakeSlurmrestd(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = (200 if "v0.0.42" in self.path else 404), {"errors": []}
        if not self.path.endswith("/ping/"):
            self.server.tokens.append(self.headers["X-SLURM-USER-TOKEN"])
            self.server.going.wait()
            status, body = self.server.reply
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(data.replace(b"ECHO", self.headers["X-SLURM-USER-TOKEN"].encode()))

    do_GET = do_POST = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(site):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FakeSlurmrestd) as fake:
        fake.tokens, fake.going = [], threading.Event()
        fake.reply = (200, {"errors": [], "job_id": 7})
        fake.going.set()
        fake.backend = choosing.backend(Budget(), "Rest", f"http://127.0.0.1:{fake.server_port}")
        threads.start(fake.serve_forever, 0.01)
        yield fake
        fake.going.set()
        fake.shutdown()


def submit(backend, script="pass"):
    return backend.submit(ACCOUNT, OPTIONS, script)


async def test_a_stalled_slurmrestd_is_not_sent_the_job_twice(server, site, monkeypatch):
    assert (await server.backend.backend()).detail == "slurmrestd v0.0.42"
    server.going.clear()
    with monkeypatch.context() as patch:
        patch.setattr(rest_client, "ANSWER_SECONDS", 0.01)
        for _ in range(2):
            with pytest.raises(Outage, match="has not answered"):
                await submit(server.backend)
        with pytest.raises(Outage, match="has not answered"):
            await server.backend.submit(ACCOUNT, {**OPTIONS, "job-name": "its-array"}, "")
    server.going.set()
    assert await submit(server.backend) == "7"
    assert (len(server.tokens), calls(site, "sbatch")) == (1, 0)


@pytest.mark.parametrize(
    "reply",
    [
        (502, b"<h1>Bad gateway for ECHO</h1>"),
        (302, b""),
        (200, {"errors": []}),
        (200, b"[" * 100_000),
        (500, {"errors": [{"error": "Socket timed out on send/recv operation: ECHO"}]}),
        (511, {"errors": [{"error": "ECHO"}]}),
    ],
    ids=range(6),
)
async def test_an_unclear_answer_is_an_outage_that_quotes_no_token(server, site, reply):
    server.reply = reply
    with pytest.raises(Outage) as caught:
        await submit(server.backend)
    assert "secret" not in str(caught.value) and not calls(site, "sbatch")


async def test_sbatch_tells_a_full_account_from_a_refusal(server, site):
    server.reply = (500, {"errors": [{"error": "Job violates accounting/QOS policy"}]})
    (site / "full").touch()
    with pytest.raises(Busy):
        await submit(server.backend)


async def test_a_job_that_comes_with_an_error_is_still_a_job(server, site):
    server.reply = (500, {"errors": [{"error": "Job is held"}], "job_id": 8})
    assert (await submit(server.backend), calls(site, "sbatch")) == ("8", 0)


async def test_a_token_is_renewed_when_it_is_old_or_refused(server, monkeypatch):
    await submit(server.backend)
    accepted, server.reply = server.reply, (511, b"")
    with pytest.raises(Outage, match="does not accept the token"):
        await submit(server.backend)
    server.reply = accepted
    await submit(server.backend)
    monkeypatch.setattr(tokens, "LIFESPAN", 0)
    await submit(server.backend)
    first, refused, new, newer = server.tokens
    assert first == refused and len({refused, new, newer}) == 3


async def test_a_long_queue_is_left_to_squeue(server, site, monkeypatch):
    monkeypatch.setattr(rest_client, "MAX_BYTES", 100)
    server.reply = (200, {"errors": [], "jobs": [{}] * 100})
    assert [await server.backend.jobs() for _ in range(2)] == [[], []]
    assert (len(server.tokens), calls(site, "squeue")) == (1, 2)
    assert "jobs is too long" in (await server.backend.backend()).detail


async def test_each_request_is_taken_from_the_budget(server, monkeypatch):
    await submit(server.backend)
    spent = []
    monkeypatch.setattr(server.backend.budget, "reserve", lambda count, now: spent.append(count))
    await submit(server.backend)
    assert spent == [1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["a.b.c", "SLURM_JWT=a.b.c\r\n", "\nexport slurm_jwt='a.b.c'\n\n"])
def test_a_token_file_reads_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "token").write_bytes(text.encode(encoding))
    assert tokens.read(str(tmp_path / "token")) == "a.b.c"


@pytest.mark.parametrize(
    "text", ["", "secret", "a.b.secret\nX: y", "a.b." + "secret" * 9000], ids=len
)
def test_a_bad_token_file_is_named_and_not_quoted(tmp_path, text):
    (tmp_path / "token").write_text(text)
    with pytest.raises(Outage, match="must hold one JSON web token") as caught:
        tokens.read(str(tmp_path / "token"))
    assert "secret" not in str(caught.value)


@pytest.fixture
async def library(site, monkeypatch):
    made = []

    def make(name, version="24.11", rule=""):
        if version:
            (site / "pyslurm.py").write_text(FAKE_PYSLURM.format(version=version))
        monkeypatch.setattr(enforcement, "find", lambda settings: rule)
        made.append(choosing.backend(Budget(), name))
        return made[-1]

    yield make
    for account in (None, ACCOUNT):
        await made[0]._workers.end(account)
    await asyncio.gather(*made[0]._workers._retirements)


@pytest.mark.parametrize(
    ("asked", "version", "rule", "name", "detail"),
    [
        ("Auto", "24.11", "", "Pyslurm", "pyslurm 24.11.0"),
        ("Auto", "", "", "Commands", ""),
        ("Auto", "25.11", "", "Commands", "pyslurm 25.11.0 does not match Slurm 24.11.5"),
        ("Auto", "24.11", "it says", "Commands", "pyslurm is passed over, as it says"),
        ("Pyslurm", "24.11", "it says", "Pyslurm", "pyslurm 24.11.0"),
    ],
)
async def test_pyslurm_is_used_where_it_may_be(library, asked, version, rule, name, detail):
    backend = library(asked, version, rule)
    found = await backend.backend()
    assert (found.name, found.detail) == (name, detail)
    assert await submit(backend) == ("7" if name == "Pyslurm" else "99")


async def test_pyslurm_carries_cpus_memory_and_gpus_in_slurms_spelling(library, site):
    backend = library("Auto")
    options = {**OPTIONS, "cpus-per-task": "4", "mem": "1G", "gres": "gpu:a100:2"}
    assert await backend.submit(ACCOUNT, options, "pass") == "7"
    assert (site / "tres").read_text() == repr(["gres/gpu:a100:2", "cpu=4"])
    assert await submit(backend) == "7"
    assert (site / "tres").read_text() == repr([None, None])


@pytest.mark.parametrize(
    ("options", "script"),
    [
        ({"gres": "gpu:1"}, "pass"),
        ({"cpus-per-task": "2", "mem-per-cpu": "1G"}, "pass"),
        ({"cpus-per-task": "2", "gres": "gpu:1"}, "'compiled'"),
    ],
)
async def test_a_job_that_pyslurm_would_change_goes_through_sbatch(library, options, script):
    assert await library("Auto").submit(ACCOUNT, OPTIONS | options, script) == "99"


async def test_a_pyslurm_that_was_asked_for_is_never_replaced_quietly(library, site):
    with pytest.raises(Outage, match="does not match Slurm"):
        await submit(library("Pyslurm", "25.11"))
    assert not calls(site, "sbatch")


@pytest.mark.parametrize("fault", ["os.kill(os.getpid(), 9)", "1 / 0", "time.sleep(600)"])
async def test_pyslurms_crash_or_hang_is_an_outage(library, site, monkeypatch, fault):
    backend = library("Auto")
    await submit(backend)
    worker = pathlib.Path("/proc", (site / "pid").read_text())
    if "sleep" in fault:
        monkeypatch.setattr(workers, "ANSWER_SECONDS", 0.1)
    with pytest.raises(Outage, match="pyslurm"):
        await submit(backend, fault)
    assert not worker.exists() and not calls(site, "sbatch")
    assert (await backend.backend()).name == "Commands"


@pytest.mark.parametrize(
    ("files", "rule"),
    [
        ({"plugstack.conf": "# None\r\ninclude more/*.conf\r\n"}, ""),
        ({"sbatch": '#!/bin/sh\nexec real-sbatch "$@"'}, "wraps sbatch"),
        ({"scancel": "\x7fELF execv"}, "wraps scancel"),
        ({"slurm.conf": "\ufeffcliFilterPlugins = lua"}, "cli_filter"),
        ({"slurm.conf": "Include a", "a": "X=1 CliFilterPlugins=lua"}, "cli_filter"),
        ({"plugstack.conf": "include *.d", "a.d": "required x.so"}, "SPANK"),
        ({"slurm.conf": "PlugStackConfig=a", "a": "optional x.so"}, "SPANK"),
        ({"slurm.conf": "Include slurm.conf"}, "cannot be checked"),
        ({"slurm.conf": "Include absent"}, "cannot be checked"),
    ],
)
def test_a_sites_rules_are_found(site, files, rule):
    for name in ("sbatch", "scancel", "squeue"):
        (site / name).write_text("\x7fELF slurm_submit_batch_job slurm_kill_job slurm_load_jobs")
    assert "cli_filter" in enforcement.find({"CliFilterPlugins": "lua"})
    for name, text in files.items():
        (site / name).write_text(text)
    found = enforcement.find({})
    assert rule in found and bool(found) == bool(rule)


@given(st.integers(0, 999), st.integers(0, 23), st.integers(1, 59))
def test_a_time_becomes_its_minutes(days, hours, minutes):
    job = descriptions.for_rest(ACCOUNT, {**OPTIONS, "time": f"{days}-{hours}:{minutes:02}:00"})
    assert job["time_limit"] == days * 1440 + hours * 60 + minutes


@given(st.sampled_from(sorted(descriptions.FIELDS)), st.text("019:-GKgpu /\n²", max_size=8))
def test_any_value_is_carried_or_left_to_sbatch(name, value):
    try:
        job = descriptions.for_rest(ACCOUNT, {**OPTIONS, name: value})
    except direct.Unfit:
        return
    assert job[descriptions.FIELDS[name].rest]


@given(st.sets(st.integers(0, 300), min_size=1))
def test_a_list_of_tasks_survives_its_short_form(indices):
    spans = ",".join(f"{n}-{n + 2}:2" if n + 2 in indices else str(n) for n in indices)
    assert set(parsing.task_ids(f"7_[{spans}%3]")) == {f"7_{n}" for n in indices}


@pytest.mark.parametrize(
    ("states", "ended"),
    [(["CANCELLED"], True), (["CANCELLED", "COMPLETING"], False), (["FAILED", "REQUEUED"], False)],
)
def test_slurmrestds_flags_hide_an_end_as_squeues_do(states, ended):
    unset = {"set": False, "infinite": False, "number": 0}
    numbers = "array_job_id array_task_id het_job_id het_job_offset start_time end_time time_limit"
    texts = "array_task_string state_description state_reason nodes name partition tres_alloc_str"
    job = dict.fromkeys(numbers.split(), unset) | dict.fromkeys(texts.split(), "")
    job |= {"job_id": 1, "user_id": 0, "restart_cnt": 0, "tres_req_str": "", "job_state": states}
    listed = direct.as_listed(rest.entry(job | {"nodes": "n[3,2]"}))
    # squeue sorts the nodes, which slurmctld has in the order in which they joined.
    assert (listed.ended, listed.nodes) == (ended, ("n2", "n3"))
