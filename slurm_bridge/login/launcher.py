"""Fetches the bridge's bundle from the other end of the session, if need be, and runs it."""

from __future__ import annotations

import hashlib
import importlib
import io
import os
import pathlib
import shutil
import sys
import tempfile
import zipfile
from typing import Any


def main(order: dict[str, Any]) -> None:
    os.umask(0o077)
    state = pathlib.Path.home() / ".sluice" / "bridges" / order["name"]
    bundles = state / "bundles"
    bundles.mkdir(parents=True, exist_ok=True)
    current = bundles / order["sha256"]
    if not current.exists():
        print('\nsluice: {"status": "wanted"}', flush=True)
        data = sys.stdin.buffer.read(order["size"])
        if hashlib.sha256(data).hexdigest() != order["sha256"]:
            sys.exit("The bundle does not match its SHA-256")
        for old in bundles.iterdir():
            shutil.rmtree(old, ignore_errors=True)
        draft = pathlib.Path(tempfile.mkdtemp(dir=bundles))
        zipfile.ZipFile(io.BytesIO(data)).extractall(draft)
        draft.rename(current)
    sys.path.insert(0, str(current))
    os.environ["SLUICE_PYTHON"] = order["python"]
    if order["cluster"]:
        os.environ["SLURM_CLUSTERS"] = order["cluster"]
    bridge = importlib.import_module("slurm_bridge.server.attached")
    bridge.main(state, order)
