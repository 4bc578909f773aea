"""Pulls images into the account's cache, and builds the command that runs a container."""

from __future__ import annotations

import dataclasses
import fcntl
import hashlib
import json
import os
import pathlib
import shutil
import subprocess
import tempfile
from typing import Any

from slurm_bridge.runner import formats

_PULL_SECONDS = 3600
_ISOLATION = ("--containall", "--writable-tmpfs", "--no-eval", "--no-umask")


class ImageError(Exception):
    def __init__(self, reason: str, message: str, *, final: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.final = final


@dataclasses.dataclass(frozen=True)
class Image:
    path: pathlib.Path
    # The image's own Entrypoint, Cmd and WorkingDir, which Apptainer's exec ignores.
    config: dict[str, Any]


def fetch(cache: pathlib.Path, reference: str, policy: str) -> Image:
    if not shutil.which("apptainer"):
        node = os.uname().nodename
        message = f"Apptainer is not installed on {node}. Install it on every compute node."
        raise ImageError("RuntimeMissing", message, final=True)
    cache.mkdir(exist_ok=True)
    sif = cache / f"{hashlib.sha256(reference.encode()).hexdigest()}.sif"
    config = sif.with_suffix(".json")
    if policy == "Never" and not sif.exists():
        message = f'Container image "{reference}" is not present with pull policy of Never'
        raise ImageError("ErrImageNeverPull", message, final=True)
    if policy == "Always" or not sif.exists():
        with sif.with_suffix(".lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            if policy == "Always" or not sif.exists():
                _pull(reference, sif, config)
    return Image(sif, json.loads(config.read_text()))


def invocation(
    container: formats.Container, image: Image, hostname: str
) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. Users' text only ever fills whole arguments and values."""
    argv = entrypoint(container, image.config)
    if not argv:
        message = "Neither the container nor its image has a command. Set `command`."
        raise ImageError("CreateContainerError", message, final=True)
    variables = {"HOSTNAME": hostname, **container["env"]}
    folder = container["workingDir"] or image.config.get("WorkingDir") or "/"
    options = [*_ISOLATION, f"--hostname={hostname}", f"--cwd={folder}", "--no-mount=home,cwd"]
    # Apptainer takes HOME only as an option. The rest stay out of the process list.
    if "HOME" in variables:
        options.append(f"--home={variables.pop('HOME')}")
    environment = {f"APPTAINERENV_{name}": value for name, value in variables.items()}
    command = ["apptainer", "--silent", "exec", *options, str(image.path), *argv]
    return command, {**os.environ, **environment}


def entrypoint(container: formats.Container, config: dict[str, Any]) -> list[str]:
    if container["command"]:
        return container["command"] + container["args"]
    return [*(config.get("Entrypoint") or []), *(container["args"] or config.get("Cmd") or [])]


def _pull(reference: str, sif: pathlib.Path, config: pathlib.Path) -> None:
    with tempfile.TemporaryDirectory(dir=sif.parent) as folder:
        draft, notes = pathlib.Path(folder, "image.sif"), pathlib.Path(folder, "config.json")
        _apptainer(reference, "pull", "--disable-cache", str(draft), f"docker://{reference}")
        rows = _apptainer(reference, "sif", "list", str(draft)).splitlines()
        found = [row.split("|")[0].strip() for row in rows if "JSON.Generic" in row]
        notes.write_text(_apptainer(reference, "sif", "dump", found[0], str(draft)))
        notes.replace(config)
        draft.replace(sif)


def _apptainer(reference: str, *words: str) -> str:
    command = ["apptainer", "--silent", *words]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PULL_SECONDS)
    except subprocess.TimeoutExpired:
        raise ImageError("ErrImagePull", f'Pulling "{reference}" took over an hour') from None
    if done.returncode:
        cause = " ".join(done.stderr.replace("FATAL:", "").split())[-600:]
        raise ImageError("ErrImagePull", f'Failed to pull image "{reference}": {cause}')
    return done.stdout
