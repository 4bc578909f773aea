"""The command back end, on whichever Slurm release the lab has."""

import json
import os
import pathlib
import shutil

from sluice_lab import layout
from tests import conformance
from tests.e2e import harness as h


def test_the_back_end_conforms():
    shutil.copy(pathlib.Path(__file__).with_name("backend_scenario.py"), layout.SHARED)
    text = h.slurm("python3 -I backend_scenario.py")
    recording = json.loads(text)
    if os.environ.get("SLUICE_RECORD"):
        release = recording["seen"]["version"].rpartition(".")[0]
        conformance.RECORDINGS.mkdir(exist_ok=True)
        (conformance.RECORDINGS / f"slurm-{release}.json").write_text(f"{text}\n")
    conformance.check(recording)
