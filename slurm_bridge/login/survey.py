"""Finds out what a site has. It must still run on Python 3.6, to say that this is too old."""

import getpass
import json
import os
import pathlib
import secrets
import shutil
import socket
import subprocess
import sys
import urllib.parse
from typing import Any

_COMMANDS = ("sbatch", "squeue", "scontrol", "scancel", "srun")
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(20, 8, -1)))
_NEW_ENOUGH = "import sys, ssl, ctypes; sys.exit(sys.version_info < (3, 9))"
_PYSLURM = "import pyslurm; print(pyslurm.__version__)"
# Where sites keep each account's large folder.
_SCRATCH = ("SCRATCH", "WRKDIR")


def main(order: "dict[str, Any]") -> None:
    # The bridge leaves these out too, so that a pod's options come from its manifest alone.
    for name in [name for name in os.environ if name.startswith(("SBATCH_", "SRUN_"))]:
        del os.environ[name]
    if order["cluster"]:
        os.environ["SLURM_CLUSTERS"] = order["cluster"]
    pythons = filter(None, (order["python"], *_PYTHONS))
    python = next((n for n in pythons if shutil.which(n) and _run(n, "-c", _NEW_ENOUGH)[0]), "")
    home = pathlib.Path.home()
    scratch = next((os.environ[n] for n in _SCRATCH if _free(os.environ.get(n, ""))), "")
    found = {
        "account": getpass.getuser(),
        "uid": os.getuid(),
        "python": python,
        "missing": [name for name in _COMMANDS if not shutil.which(name)],
        "config": _run("scontrol", "show", "config"),
        "home": str(home),
        "homeFree": _free(str(home)),
        "homeError": "" if os.access(str(home), os.W_OK) else "Permission denied",
        "scratch": scratch,
        "scratchFree": _free(scratch),
        "spoolExists": os.access(order["spoolDir"], os.F_OK),
        "mark": "",
        "pyslurm": _run(python or "python3", "-c", _PYSLURM) if order["pyslurm"] else None,
        "restError": _knock(order["url"]) if order["url"] else "",
    }
    try:
        found["mark"] = _mark(home / ".sluice" / "bridges" / "mark") if order["mark"] else ""
    except OSError as error:
        found["homeError"] = str(error)
    sys.stdout.write("\nsluice: " + json.dumps(found) + "\n")


def _mark(file: pathlib.Path) -> str:
    """It lies beside the records, and so tells the home folder that has them from any other."""
    if not (file.exists() and file.read_text()):
        os.umask(0o077)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(secrets.token_hex(8))
    return file.read_text().strip()[:32]


def _free(folder: str) -> int:
    """Many file systems show a quota here, but not all."""
    return shutil.disk_usage(folder).free if os.access(folder, os.W_OK) else 0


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


def _run(*argv: str) -> "tuple[bool, str]":
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, done.stdout.decode(errors="replace")
