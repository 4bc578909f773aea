"""Fetches the bridge's bundle from the other end of the session, if need be, and runs it."""

from __future__ import annotations

import hashlib
import importlib
import io
import json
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
    try:
        current = _fetch(state, order["sha256"], order["size"])
    except OSError as error:
        _answer(status="failed", error=f"{state.parents[1]} cannot be written: {error.strerror}")
        return
    sys.path.insert(0, str(current))
    os.environ["SLUICE_PYTHON"] = order["python"]
    if order["cluster"]:
        os.environ["SLURM_CLUSTERS"] = order["cluster"]
    bridge = importlib.import_module("slurm_bridge.server.attached")
    bridge.main(state, order)


def _fetch(state: pathlib.Path, sha256: str, size: int) -> pathlib.Path:
    """Bridges share a bundle, as homes are small. Each names its own, and the rest are removed."""
    bundles, named = state.parents[1] / "bundles", state / "bundle"
    for folder in (bundles, state):
        folder.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(state / "bundles", ignore_errors=True)
    if not named.exists() or named.read_text() != sha256:
        named.write_text(sha256)
    if (current := bundles / sha256).exists():
        return current
    _answer(status="wanted")
    data = sys.stdin.buffer.read(size)
    if hashlib.sha256(data).hexdigest() != sha256:
        sys.exit("The bundle does not match its SHA-256")
    used = tuple(filter(None, (file.read_text() for file in state.parent.glob("*/bundle"))))
    for old in bundles.iterdir():
        if not old.name.startswith(used):
            shutil.rmtree(old, ignore_errors=True)
    draft = pathlib.Path(tempfile.mkdtemp(prefix=sha256, dir=bundles))
    try:
        zipfile.ZipFile(io.BytesIO(data)).extractall(draft)
        draft.rename(current)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        if not current.exists():  # Or another bridge has been quicker.
            raise
    return current


def _answer(**fields: str) -> None:
    print(f"\nsluice: {json.dumps(fields)}", flush=True)
