import dataclasses
import json
import math

import pytest
import typer.testing
import yaml

import simulator as sim
from balancer import saving
from balancer.model import Size, State
from balancer.simulating import additions, planning, requesting
from sluice.cli import main
from sluice.core.errors import SluiceError
from tests.unit.simulator.pools import busy, free, snapshot, work

MOVE = sim.Delays().to_slurm
WATTS = {"idleWatts": 100, "fullWatts": 300}
HOSTS = [busy("a", "hpc", 1800, facts=WATTS, price=2), free("b", facts=WATTS, price=2)]
POOL = snapshot(HOSTS, [work("job 1", "ab", duration=1800)])


def test_a_plan_sets_doing_nothing_beside_the_proposed_moves():
    plan = planning.plan(POOL, planning.Terms(energy_price=10))
    nothing, proposed, balancer = plan.outcomes
    assert (plan.horizon_seconds, nothing.starts, nothing.moves) == (3600, {"job 1": 1800}, 0)
    # For an hour, one host is full and one is idle.
    figures = nothing.cpu_utilisation, nothing.energy_kwh, nothing.cost
    assert figures == pytest.approx((0.5, 0.4, 2 * 2 + 0.4 * 10), rel=1e-3)
    for outcome in (proposed, balancer):
        assert outcome.slurm.mean_wait_seconds == pytest.approx(MOVE, abs=0.01)


def test_energy_is_counted_to_the_horizon_while_hosts_are_switched_off():
    pool = snapshot([free("a", facts=WATTS, switchable=True)], power_off_seconds=60)
    nothing, _, balancer = planning.plan(pool, horizon=36000).outcomes
    assert nothing.energy_kwh == pytest.approx(1)
    assert balancer.energy_kwh == pytest.approx(100 * sim.Delays().power_off / 3.6e6)


def test_work_behind_a_job_with_no_limit_starts_only_if_a_runtime_is_assumed():
    pool = snapshot([busy("a", "hpc", math.inf)], [work("job 1", "a")])
    assert planning.plan(pool).outcomes[0].slurm == planning.Queue(1, 1, 3600, 3600)
    assert planning.plan(pool, planning.Terms(runtime=90)).outcomes[0].starts == {"job 1": 90}


def test_added_gpu_hosts_start_what_the_pool_cannot():
    job = work("job 1", "ab", tasks=2)
    pool = snapshot(HOSTS, [dataclasses.replace(job, size=Size(1000, 0, 8))])
    wishes = ["count=4, GPUs=8", "1,gpus=8,group=hpc", "2,gpus=8,group=web"]
    outcomes = planning.plan(pool, what_ifs=list(map(additions.parse, wishes))).outcomes
    assert [outcome.slurm.not_started for outcome in outcomes] == [1, 1, 1, 0, 1, 1]
    assert outcomes[3].gpu_utilisation == pytest.approx(16 / 32 * 600 / 3600, rel=1e-3)


def plan(tmp_path, *words, pool=POOL):
    (saved := tmp_path / "pool.json").write_text(saving.dump(pool))
    words = ["plan", "--snapshot", *map(str, (saved, *words))]
    return typer.testing.CliRunner().invoke(main.app, words, catch_exceptions=False)


def test_the_command_prints_a_table_or_versioned_json(tmp_path):
    printed = plan(tmp_path, "--add", "2").stdout
    assert "Moving the free b to hpc" in printed and "WHAT-IF 1" in printed
    found = json.loads(plan(tmp_path, "-o", "json", "--horizon", "2h").stdout)
    assert (found["version"], found["horizonSeconds"]) == (1, 7200)
    assert found["outcomes"][0]["slurm"]["meanWaitSeconds"] == 1800


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--add", "gpu=4"], "Did you mean gpus"),
        (["--add", "count=0"], "above 0"),
        (["--add", "count=9999999"], "from 0 to 5000"),
        (["--add", "like=z"], "no Host named"),
        (["--add", "group=z"], "no group"),
        (["--horizon", "soon"], "takes a time"),
        (["--energy-price", "nan"], "must be a number"),
    ],
)
def test_a_bad_question_is_refused_with_the_cause(tmp_path, words, said):
    with pytest.raises(SluiceError, match=said):
        plan(tmp_path, *words)


def manifest(tmp_path, kind, cpu, pod=(), annotations=(), **spec):
    container = {"name": "main", "image": "x", "resources": {"limits": {"cpu": cpu}}}
    template = {"spec": {"containers": [container], **dict(pod)}}
    metadata = {"name": "new", "annotations": dict(annotations)}
    body = {"kind": kind, "metadata": metadata, "spec": {"template": template, **spec}}
    (file := tmp_path / "new.yaml").write_text(yaml.safe_dump(body))
    return file


def test_a_deployment_gets_what_room_there_is(tmp_path):
    pool = snapshot([free("a", State.SERVING, group="web"), free("b")])
    done = plan(tmp_path, "--place", manifest(tmp_path, "Deployment", 2, replicas=5), pool=pool)
    assert done.exit_code == 1
    assert "4 of 5 pods start from now, the last in 10.7 s, on a, b in web." in done.stdout
    assert "If no Host moved: 2 of 5 pods start now, on a in web." in done.stdout


def test_a_gang_waits_for_all_its_hosts_and_behind_the_queue(tmp_path):
    gang = {"parallelism": 2, "completions": 2, "completionMode": "Indexed"}
    slurm, marked = {"runtimeClassName": "slurm"}, {"sluice.dev/gang": "true"}
    done = plan(
        tmp_path, "--place", manifest(tmp_path, "Job", 4, slurm, marked, **gang), "-o", "json"
    )
    found = json.loads(done.stdout)["placements"]
    start = {"seconds": pytest.approx(1800 + MOVE), "hosts": ["a", "b"], "group": "hpc"}
    assert (done.exit_code, found["balancer"][0]["starts"]) == (0, [start])
    assert found["nothing"][0]["whyNot"] == "Too few of the Hosts that suit it are in hpc."


def test_what_is_too_large_is_told_so(tmp_path):
    done = plan(tmp_path, "--place", manifest(tmp_path, "Job", 64))
    assert done.exit_code == 1 and "It needs 64 CPUs" in done.stdout and "has 4 CPUs" in done.stdout


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [("5", 300), ("1:30", 120), ("2:00:00", 7200), ("1-2", 93600), ("1-", 86400), ("unlimited", 0)],
)
def test_sbatch_arguments_become_a_waiting_job(limit, seconds):
    words = f"--nodes=2 --ntasks=4 --cpus-per-task=3 --mem=1G --gres=gpu:a100:2 --time={limit}"
    job = requesting.job_of(words.split())
    assert (job.total.cpus, job.total.memory_mib, job.total.gpus) == (12, 2048, 4)
    assert (job.gpu_type, job.time_limit_seconds, job.exclusive) == ("a100", seconds, False)


def test_a_persons_move_waits_for_the_job_unless_it_has_a_deadline():
    waiting, hurried = (planning.try_move(POOL, "a", None, deadline) for deadline in (None, 60))
    assert waiting.empty_seconds == pytest.approx(1800, abs=0.01)
    assert hurried.empty_seconds == pytest.approx(60, abs=0.01)
    assert waiting.arrival_seconds == pytest.approx(1800 + sim.Delays().to_free, abs=0.01)
    assert (waiting.staying.slurm.not_started, waiting.moving.slurm.not_started) == (0, 1)


def test_a_free_host_that_a_person_moves_starts_the_waiting_job():
    trial = planning.try_move(POOL, "b", "hpc")
    assert trial.staying.starts == {"job 1": 1800}
    assert [trial.arrival_seconds, *trial.moving.starts.values()] == pytest.approx(
        [MOVE] * 2, abs=0.01
    )


def test_a_move_of_a_host_that_the_simulator_leaves_out_is_not_predicted():
    drained = dataclasses.replace(HOSTS[0], state=State.UNAVAILABLE)
    with pytest.raises(SluiceError, match="takes no new work"):
        planning.try_move(snapshot([drained, HOSTS[1]]), "a", None)
