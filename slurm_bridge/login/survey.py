"""Finds out what a site has. It must still run on Python 3.6, to say that this is too old."""

import fcntl
import getpass
import json
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import tempfile
import urllib.parse
from typing import Any

_COMMANDS = ("sbatch", "squeue", "scontrol", "scancel", "srun")
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(20, 8, -1)))
_NEW_ENOUGH = "import sys, ssl, ctypes; sys.exit(sys.version_info < (3, 9))"
_PYSLURM = "import pyslurm; print(pyslurm.__version__)"
# Its arguments are Python's name, a test of that, and a file in the home folder.
_ON_A_NODE = """
echo has:node
"$1" -c "$2" && echo has:python
command -v apptainer && echo has:apptainer
unshare --user true && echo has:namespaces
test -e "$3" && echo has:home
exit 0
"""


def main(order: "dict[str, Any]") -> None:
    # The bridge leaves these out too, so that a pod's options come from its manifest alone.
    for name in [name for name in os.environ if name.startswith(("SBATCH_", "SRUN_"))]:
        del os.environ[name]
    python = next((n for n in _PYTHONS if shutil.which(n) and _run(n, "-c", _NEW_ENOUGH)[0]), "")
    found = {
        "account": getpass.getuser(),
        "uid": os.getuid(),
        "python": python,
        "missing": [name for name in _COMMANDS if not shutil.which(name)],
        "config": _run("scontrol", "show", "config"),
        "trial": _run("sbatch", "--test-only", "--wrap=true"),
        "homeError": "",
        "node": None,
        "pyslurm": _run(python or "python3", "-c", _PYSLURM) if order["pyslurm"] else None,
        "restError": _knock(order["url"]) if order["url"] else "",
    }
    try:
        with tempfile.NamedTemporaryFile(dir=str(pathlib.Path.home()), prefix=".sluice-") as mark:
            fcntl.lockf(mark, fcntl.LOCK_EX)
            options = ("--job-name=sluice-check", "--time=1", f"--immediate={order['wait']}")
            script = ("sh", "-c", _ON_A_NODE, "sh", python or "python3", _NEW_ENOUGH, mark.name)
            if order["wait"]:
                found["node"] = _run("srun", *options, *script, seconds=order["wait"] + 30)[1]
    except OSError as error:
        found["homeError"] = str(error)
    sys.stdout.write("\nsluice: " + json.dumps(found) + "\n")


def _knock(url: str) -> str:
    parts = urllib.parse.urlsplit(url)
    try:
        if parts.scheme == "unix":
            with socket.socket(socket.AF_UNIX) as link:
                link.settimeout(10)
                link.connect(parts.path)
        else:
            port = parts.port or (443 if parts.scheme == "https" else 80)
            socket.create_connection((parts.hostname, port), 10).close()
    except (OSError, ValueError) as error:
        return str(error)
    return ""


def _run(*argv: str, seconds: int = 30) -> "tuple[bool, str]":
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=seconds,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, done.stdout.decode(errors="replace")
