"""The account's cache of images. Pods that start together fill it once."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from slurm_bridge.runner import formats, linux, processes, scratch, shapes
from slurm_bridge.runner.errors import Blocked
from slurm_bridge.runner.sandbox import apptainer


class Image(NamedTuple):
    path: str
    id: str
    # The OCI configuration, or None for a SIF that was built from a definition file.
    config: shapes.Json | None
    pulled: bool = False


def is_local(reference: str) -> bool:
    return reference.startswith("/")


def fetch(
    cache: str,
    temporary: str,
    spec: shapes.Container,
    fresh_since: float,
    on_pull: Callable[[], None],
) -> Image:
    """With the policy Always, a pull that began after `fresh_since` will do."""
    reference, policy = spec["image"], spec["pullPolicy"]
    if is_local(reference):
        return _local(reference)
    entry = f"{cache}/{spec['imageKey']}"
    oldest = fresh_since if policy == "Always" else 0
    if image := _cached(entry, oldest):
        return image
    if policy == "Never":
        message = f'Container image "{reference}" is not present with pull policy of Never'
        raise Blocked("ErrImageNeverPull", message)
    on_pull()
    try:
        os.makedirs(cache, exist_ok=True)
        with open(f"{entry}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return (_cached(entry, oldest) or _pull(spec, entry, temporary))._replace(pulled=True)
    except OSError as error:
        raise Blocked("ErrImagePull", f"Cannot use the image cache {cache}: {error}") from None


def entrypoint(command: list[str], args: list[str], config: shapes.Json | None) -> list[str]:
    if command:
        return command + args
    if config is None:
        return ["/.singularity.d/runscript", *args]
    return [*(config.get("Entrypoint") or []), *(args or config.get("Cmd") or [])]


def _local(path: str) -> Image:
    if not os.path.isfile(path):
        node = os.uname().nodename
        raise Blocked("ErrImagePull", f'The account can read no SIF file "{path}" on {node}')
    return Image(path, path, _config(path, path))


def _cached(entry: str, oldest: float) -> Image | None:
    with contextlib.suppress(OSError, ValueError, KeyError), open(f"{entry}.json") as file:
        found = json.load(file)
        path = f"{os.path.dirname(entry)}/{found['digest']}.sif"
        if found["pulledAt"] >= oldest and os.path.exists(path):
            return Image(path, f"sha256:{found['digest']}", found["config"])
    return None


def _pull(spec: shapes.Container, entry: str, temporary: str) -> Image:
    reference, began = spec["image"], time.time()
    cache, work = os.path.dirname(entry), f"{entry}.new"
    scratch.remove(work)
    os.mkdir(work)
    try:
        draft = f"{work}/image.sif"
        folders = {"APPTAINER_CACHEDIR": f"{cache}/layers", "APPTAINER_TMPDIR": temporary}
        _download(spec, draft, folders)
        digest, config = _digest(draft), _config(reference, draft)
        # Named for its content, as replacing a file would take it from jobs on other nodes.
        path = f"{cache}/{digest}.sif"
        if not os.path.exists(path):
            os.replace(draft, path)
        notes = {"reference": reference, "digest": digest, "config": config, "pulledAt": began}
        with open(f"{work}/notes", "w") as file:
            json.dump({"version": formats.VERSION, **notes}, file)
        os.replace(file.name, f"{entry}.json")
        return Image(path, f"sha256:{digest}", config)
    finally:
        scratch.remove(work)


def _download(spec: shapes.Container, draft: str, folders: dict[str, str]) -> None:
    # Apptainer's own cache spares a tag that has not moved from being built again.
    flags = [] if spec["pullPolicy"] == "Always" else ["--disable-cache"]
    name, at, digest = spec["image"].partition("@")
    if at and ":" in name.rpartition("/")[2]:  # Apptainer takes a tag or a digest, not both.
        name = name.rpartition(":")[0]
    words = ["pull", "--force", *flags, draft, f"docker://{name}{at}{digest}"]
    logins = [
        {"APPTAINER_DOCKER_USERNAME": user, "APPTAINER_DOCKER_PASSWORD": password}
        for user, password in spec["logins"]
    ]
    *others, last = [folders | env for env in logins or [{}]]
    for env in others:
        with contextlib.suppress(Blocked):
            _apptainer(spec["image"], words, env)
            return
    _apptainer(spec["image"], words, last)


def _config(reference: str, sif: str) -> shapes.Json | None:
    rows = _apptainer(reference, ["sif", "list", sif], {}).splitlines()
    for row in (row for row in rows if "JSON.Generic" in row):
        text = _apptainer(reference, ["sif", "dump", row.split("|")[0].strip(), sif], {})
        with contextlib.suppress(ValueError):
            found = json.loads(text)
            # The other kind of JSON in a SIF is what `apptainer inspect` shows.
            if isinstance(found, dict) and "data" not in found:
                return found
    return None


def _digest(path: str) -> str:
    import hashlib  # Slow to load, and most pods pull nothing.

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while data := file.read(1 << 20):
            digest.update(data)
    return digest.hexdigest()


def _become_root() -> None:
    """Otherwise mksquashfs leaves empty each file that its owner may not read."""
    with contextlib.suppress(OSError):
        linux.enter_own_users(ids=(0, 0))


def _apptainer(reference: str, words: list[str], env: dict[str, str]) -> str:
    command = processes.Command([apptainer.program(), "--silent", *words], {**os.environ, **env})
    output, errors = bytearray(), bytearray()
    enter = _become_root if words[0] == "pull" else processes.nothing
    process = processes.Process(command, processes.Streams(split=True), enter)
    if process.finish(output.extend, errors.extend):
        cause = " ".join(errors.decode(errors="replace").replace("FATAL:", "").split())[-600:]
        raise Blocked("ErrImagePull", f'Failed to pull image "{reference}": {cause}')
    return output.decode(errors="replace")
