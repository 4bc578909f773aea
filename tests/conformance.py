"""What every back end, on every Slurm release, must have made of tests/e2e/backend_scenario.py."""

import pathlib

from slurm_bridge.slurm import parsing
from slurm_bridge.slurm.backends import descriptions
from slurm_bridge.slurm.sbatch import checks, table

RECORDINGS = pathlib.Path(__file__).parent / "recordings"

# What the options below ask for.
SETTINGS = {"Licenses": "solver:4"}
SET_UP = """scontrol create NodeName=gpus State=FUTURE CPUs=8 RealMemory=4096 TmpDisk=900 \
  Feature=compute,fast Gres=gpu:a100:2
scontrol create reservation ReservationName=night Users=lab1 Licenses=solver:1 \
  Flags=LICENSE_ONLY StartTime=now+1day Duration=60"""
TEAR_DOWN = (
    "scancel --user=lab1; scontrol delete ReservationName=night; scontrol delete NodeName=gpus"
)
_SAMPLES = """
    account=physics acctg-freq=task=5 array=0-9:3%2 begin=2099-01-02 comment=a;b="é"/$HOME
    constraint=fast|compute contiguous core-spec=1 cores-per-socket=1 cpu-freq=high cpus-per-gpu=1
    cpus-per-task=3 deadline=2099-02-01 delay-boot=5 dependency=singleton exclude=gpus exclusive
    extra=x extra-node-info=1:1 gpu-freq=high gpus=1 gpus-per-node=1 gpus-per-socket=1
    gpus-per-task=1 gres=gpu:1 gres=gpu:a100:2 gres=gpu gres-flags=enforce-binding hold
    hint=nomultithread kill-on-invalid-dep=yes licenses=solver:2 mail-type=END mail-user=nobody
    mcs-label=a mem=300M mem=2G mem=1500 mem=2049K mem=0 mem-per-cpu=100M mem-per-gpu=1G mincpus=2
    network=x nice=250 nice nodelist=gpus nodes=1 ntasks=1 ntasks=3 ntasks-per-core=1
    ntasks-per-gpu=1 ntasks-per-node=1 ntasks-per-socket=1 overcommit oversubscribe
    partition=batch partition=absent prefer=fast priority=1 profile=task qos=normal reboot
    reservation=night sockets-per-node=1 switches=1 thread-spec=1 threads-per-core=1 time=90
    time=1-02:03:00 time=2:00:00 time=10:30 time=0 time-min=5 tmp=500M tres-per-task=cpu=2 wckey=k
"""
_GANG = {"nodes": "2", "ntasks": "4", "ntasks-per-node": "2"}
CASES = {
    "requests": [
        *(dict([sample.partition("=")[::2]]) for sample in _SAMPLES.split()),
        {"output": "/shared/100%%-%a.out", "array": "0-1", "mem": "1G"},
        {"cpus-per-task": "2", "gres": "gpu:1", "mem": "1G", "time": "5", "partition": "batch"},
        {"cpus-per-task": "4", "gres": "gpu:a100:2", "mem": "2G"},
        _GANG,
        {**_GANG, "cpus-per-task": "2", "mem-per-cpu": "100M"},
    ],
    "environments": [{}, {**_GANG, "mem": "100M"}, {**_GANG, "cpus-per-task": "2"}],
}


def check(result, backend):
    check_output(result)
    seen = result["seen"]
    assert (seen["backend"], seen["namesake"]) == (backend, "PENDING")
    assert "Memory specification can not be satisfied" in seen["refusal"]
    for expected, own in zip(*seen["views"], strict=True):
        assert own == expected, "\n".join(sorted({*own} ^ {*expected}))
    assert seen["wide"]["steps"] == seen["wide"]["nodes"] and len(set(seen["wide"]["nodes"])) == 2
    _check_arrays(seen["arrays"])
    if backend != "Commands":
        # Only --begin needed a command.
        assert seen["commands"] == ["sbatch"]
        _check_requests(seen["requests"], backend)
        assert len(seen["environments"]) == len(CASES["environments"])
        for expected, own in seen["environments"]:
            assert own == expected and "0027" in own


def _check_arrays(seen):
    assert seen["limit"] == 1001
    assert seen["started"] == {"N_0": "RUNNING", "N_1": "RUNNING", "N_[2-199]": "PENDING"}
    left = sorted({*range(2, 200)} - {3, *range(4, 197, 3)})
    assert seen["waiting"] == [[f"N_{index}" for index in left]]
    # The last task has the array's own number.
    assert seen["steps"] == [False, True]
    assert seen["ended"] == {"N_0": "FAILED", "N_1": "RUNNING", "N_199": "CANCELLED"}
    assert seen.get("recorded") in (None, ["FAILED", "CANCELLED", "CANCELLED"])


def _check_requests(cases, backend):
    for case in cases:
        if "sbatch" in case:
            assert set(checks.arguments(case["options"])) <= set(case["sbatch"])
            continue
        expected, own = case["shown"]
        if backend == "Pyslurm":  # It cannot leave this unset, so it spells out the default.
            own = own.replace("   OOMKillStep=0\n", "")
        assert own.split() == expected.split(), case["options"]
    tried = {name for case in cases for name in case["options"]}
    assert tried >= {name for name, option in table.OPTIONS.items() if not option.objection}
    own = {name for case in cases if "shown" in case for name in case["options"]}
    fields = descriptions.FIELDS
    mapped = {name for name in fields if backend == "Rest" or fields[name].pyslurm}
    assert own | {"job-name", "chdir"} == mapped


def check_output(recording):
    seen, outputs, ids = recording["seen"], recording["outputs"], recording["ids"]
    assert (seen["step"], seen["memory"], "huge" in seen) == ("610062ff", 300, False)

    argv, text = outputs["squeue"]
    separator = argv[-1].rpartition(":")[2]
    by_id = {job.id: job for job in parsing.jobs(text, separator)}
    running, cancelled, later = (by_id[ids[name]] for name in ("listener", "sleeper", "later|é"))
    assert (running.user, running.state, running.partitions) == ("lab1", "RUNNING", ("batch",))
    assert (running.ends_at - running.starts_at, running.requeues) == (30 * 60, 0)
    assert "mem=300M" in running.resources.split(",")
    assert cancelled.ended and parsing.state_in_output(outputs["output"][1]) == "CANCELLED"
    assert (later.name, later.state, later.reason, later.nodes) == (
        "later|é",
        "PENDING",
        "BeginTime",
        (),
    )
    assert later.starts_at > 4_000_000_000

    (node,) = [n for n in parsing.nodes(outputs["nodes"][1]) if (n.name,) == running.nodes]
    assert (node.cpus, node.memory_mib, node.partitions) == (8, 16384, ["batch"])
    assert node.address.startswith("10.77.0.") and "MIXED" in node.states
    (partition,) = map(
        parsing.partition, parsing.records(outputs["partitions"][1], "PartitionName")
    )
    assert (partition.name, partition.is_default, partition.state) == ("batch", True, "UP")
