"""What every Slurm release must have made of tests/e2e/backend_scenario.py."""

import pathlib

from slurm_bridge.server import parsing

RECORDINGS = pathlib.Path(__file__).parent / "recordings"


def check(recording):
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
    (partition,) = parsing.partitions(outputs["partitions"][1])
    assert (partition.name, partition.is_default, partition.state) == ("batch", True, "UP")
