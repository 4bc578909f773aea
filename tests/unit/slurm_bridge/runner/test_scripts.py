"""The shell between the runner and a script."""

import subprocess

import pytest

from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.processes import Command, Streams
from slurm_bridge.runner.sandbox import scripts


def test_a_script_gets_its_variables_and_arguments_whatever_the_profile_does(tmp_path, monkeypatch):
    profile = 'echo hello; cd /; umask 0; export MODE=login; module() { export LOADED="$*"; }'
    (tmp_path / ".bash_profile").write_text(profile)
    given = {"n": "100", "v": "MODE", "MODE": "$(a) 'b'"}
    text = 'printf "%s\\n" "$n" "$v" "$MODE" "$LOADED" "$PWD" "$(umask)" "$@"'
    env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", **given}
    command = Command(["sh", "-c", text, "job", "", "$n"], env, str(tmp_path), umask=0o027)
    monkeypatch.setattr(scripts, "_WithJobsFiles", lambda command, streams: command)
    started = scripts.Batch(["gcc", "mpi"], given).start(command, Streams())
    done = subprocess.run(started.argv, env=started.env, capture_output=True, text=True, check=True)
    wanted = [*given.values(), "load gcc mpi", str(tmp_path), "0027", "", "$n"]
    assert done.stdout.splitlines() == wanted


def test_a_folder_that_the_node_lacks_is_named():
    with pytest.raises(StartError, match="no folder /absent"):
        scripts.Batch([], {}).start(Command(["sh"], {}, "/absent"), Streams())
