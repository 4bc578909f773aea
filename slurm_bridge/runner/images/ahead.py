"""Pulls an image before its pods have jobs: beside the bridge, or in a small job of its own."""

from __future__ import annotations

import contextlib
import json
import os
import time

from slurm_bridge.runner import formats, freshness, login, scratch, shapes
from slurm_bridge.runner.errors import PullError
from slurm_bridge.runner.images import caches, pulling

_ABANDONED_SECONDS = 30 * 86400


def main(folder: str, which: str, most_bytes: str = "inf") -> None:
    """`which` is the cache to fill: own or shared."""
    told = ""

    def tell(text: str, outcome: str = "") -> None:
        nonlocal told
        if text != told or outcome:
            told = text
            with contextlib.suppress(OSError), open(f"{folder}/{formats.JOURNAL}", "a") as journal:
                journal.write(f"\n{json.dumps({'outcome': outcome, 'message': text[:700]})}\n")

    os.umask(0o077)
    os.nice(10)
    # An earlier pull of the image had a folder of the same name.
    freshness.notice(folder)
    order: shapes.Pull = freshness.await_json(f"{folder}/{formats.PULL}")
    login.adopt(freshness.await_json(f"{folder}/{formats.DOORBELL}"))
    # They have passwords, and the bridge may not be there to remove them.
    for name in (formats.PULL, formats.DOORBELL):
        os.unlink(f"{folder}/{name}")
    _sweep(os.path.dirname(folder))
    known = caches.shared(order["settings"])
    if which == "own":
        known.insert(0, caches.own(os.path.dirname(os.path.dirname(folder))))
    try:
        pulling.Pull(order, known, tell, float(most_bytes)).run()
        tell("", "Pulled")
    except PullError as error:
        tell(str(error), type(error).__name__)


def _sweep(pulls: str) -> None:
    """A bridge that ends in the middle of a pull leaves its folder behind."""
    for entry in os.scandir(pulls):
        with contextlib.suppress(OSError):
            if time.time() - entry.stat().st_mtime > _ABANDONED_SECONDS:
                scratch.remove(entry.path)
