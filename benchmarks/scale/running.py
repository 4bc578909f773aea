"""Runs one measurement on a fresh control plane, in namespaces that end with it."""

import asyncio
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile

from benchmarks.scale import machines, pods
from sluice.core.errors import SluiceError
from sluice.lab import commands, scratch
from tests.simulated import stage

_MEASUREMENTS = {
    "pods": pods.measure,
    "sluice": machines.measure_sluice,
    "instant": machines.measure_instant,
}


def run(name, size, rest_seconds, starved, logs=None):
    with tempfile.TemporaryDirectory(prefix="sluice-scale-") as folder:
        keep = str((logs / f"{name}-{size}").resolve()) if logs else ""
        order = json.dumps([name, size, rest_seconds, starved, folder, keep])
        argv = [*scratch.APART, sys.executable, "-m", __name__, order]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            figures = child.stdout.read()
    if child.returncode:
        raise SluiceError(f"The run of {name} at size {size} failed.")
    return json.loads(figures)


async def _inside(name, size, rest_seconds, starved, folder, keep):
    """This is process 1. It ends when its parent's pipe does, and takes all the others along."""
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 1)
    # In memory, so that the disk under etcd and the spool is no part of the figures.
    commands.run("mount", "-t", "tmpfs", "-o", "mode=711", "tmpfs", folder)
    try:
        # The instant provider is spared the Leases of its Nodes.
        staged = stage.Stage(pathlib.Path(folder), starved, heartbeats=name != "instant")
        async with staged:
            print(json.dumps(await _MEASUREMENTS[name](staged, size, rest_seconds)), flush=True)
    finally:
        for log in pathlib.Path(folder).glob("*.log") if keep else ():
            pathlib.Path(keep).mkdir(parents=True, exist_ok=True)
            shutil.copy(log, keep)


if __name__ == "__main__":
    try:
        asyncio.run(_inside(*json.loads(sys.argv[1])))
    except* SluiceError as errors:
        error = errors
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        sys.exit(str(error))
