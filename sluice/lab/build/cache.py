"""Folders that are built once, and named after their inputs."""

import fcntl
import hashlib
import pathlib
import shutil
from collections.abc import Callable

from sluice.lab import commands, layout


def cached(
    name: str, title: str, inputs: list[object], build: Callable[[pathlib.Path], None]
) -> pathlib.Path:
    """Return the folder for these inputs, after building it if it is missing or half built."""
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    folder = layout.CACHE / f"{name}-{digest}"
    finished = layout.CACHE / f"{folder.name}.done"
    # The images hold set-uid programs that nobody keeps up to date.
    layout.CACHE.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (layout.CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another lab may be building it.
        if finished.exists() and folder.is_dir():
            return folder
        for marker in layout.CACHE.glob(f"{name}-*.done"):
            marker.unlink()
        for outdated in layout.CACHE.glob(f"{name}-*"):
            shutil.rmtree(outdated)
        folder.mkdir()
        folder.chmod(0o755)
        with commands.step(title):
            build(folder)
        finished.touch()
    return folder
