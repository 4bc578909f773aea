"""The script that waits on a node until Slurm must have saved it, with fake commands."""

import importlib.resources
import os
import subprocess

import pytest

SCRIPT = importlib.resources.files("capi_provider.bootstrap") / "data/confirm-registration.sh"
JOINING = "NodeName=n State=IDLE+DRAIN+DYNAMIC_NORM Reason=sluice:joining"
ADMITTED = "NodeName=n State=IDLE+DYNAMIC_NORM Reason=sluice:joining"
OLD = "NodeName=n State=IDLE+DRAIN Reason=sluice:removed"
SILENCE, LOST = "Unable to contact slurm controller", "Node n not found"
FAKES = {
    "sed": "echo n",
    "sleep": "true",
    "scontrol": "read -r answer || kill $PPID; echo $answer",
    "systemctl": "echo $*",
}


@pytest.mark.parametrize(
    ("answers", "restarts"),
    [
        ([JOINING, JOINING, ADMITTED, ADMITTED], False),
        ([ADMITTED, SILENCE, ADMITTED, LOST], True),
        ([OLD, OLD, OLD, LOST], True),
    ],
)
def test_it_ends_once_the_node_is_safe_or_has_slurmd_register_again(tmp_path, answers, restarts):
    for name, body in FAKES.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    done = subprocess.run(
        ["sh", str(SCRIPT)],
        input="\n".join([*answers, ""]),
        env={"PATH": f"{tmp_path}:{os.defpath}"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == ("--no-block try-restart slurmd\n" if restarts else "")
