import os
import subprocess

import pytest

from sluice.agent import undo_scripts
from sluice.agent.slurm_setup import paths


class FakeMachine:
    """A folder that stands for a machine's root, whose programs are the only ones on the PATH."""

    def __init__(self, root):
        self.root = root

    def write(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def program(self, path, script=""):
        log = f'echo "${{0##*/}} $*" >>{self.root}/calls'
        file = self.write(path if "/" in path else f"usr/bin/{path}", f"#!/bin/sh\n{log}\n{script}")
        file.chmod(0o755)
        return file

    def says(self, name, text, status=0):
        self.program(name, f"/bin/cat {self.write(f'{name}.out', text)}; exit {status}")

    def slurm(self, prefix, version="24.11.5"):
        for name in ("bin/sbatch", "sbin/slurmd", "sbin/slurmctld"):
            self.program(f"{prefix}/{name}", f"echo slurm {version}")
        return self.root / prefix

    def calls(self):
        log = self.root / "calls"
        return log.read_text().splitlines() if log.exists() else []

    def undo(self):
        """As cleaning does. Returns the lines printed."""
        env = {"PATH": f"{os.environ['PATH']}:/usr/bin:/bin"}
        scripts = sorted((self.root / "undo.d").iterdir())
        outputs = [subprocess.check_output(["/bin/sh", s], env=env, text=True) for s in scripts]
        return "".join(outputs).replace(str(self.root), "").splitlines()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "usr/bin"))
    monkeypatch.setattr(undo_scripts, "FOLDER", tmp_path / "undo.d")
    for name, folder in {"UNITS": "units", "SETTINGS": "settings"}.items():
        monkeypatch.setattr(paths, name, str(tmp_path / folder))
    fake = FakeMachine(tmp_path)
    fake.program("systemctl", 'test "$1" != is-active')
    return fake
