"""Finds the site's container runtime on this node."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from slurm_bridge.runner import processes, shapes
from slurm_bridge.runner.errors import Blocked, StartError

APPTAINER, SINGULARITY, ENROOT = NAMES = ("Apptainer", "Singularity", "Enroot")
# A login shell knows `module`, and its profile may print anything.
_LOAD = 'module load "$@" >&2 && printf "\\0sluice\\0" && exec env -0'
_MAX_OUTPUT = 1 << 20
# A login's or a module's settings that would give a container other mounts, or another user.
_IGNORED = re.compile(
    "(APPTAINER|SINGULARITY)_(BIND|BINDPATH|MOUNT|OVERLAY|OVERLAYIMAGE|WRITABLE(_TMPFS)?|FAKEROOT)"
    # These may have a password, and pass into the container in spite of --cleanenv.
    "|(?i:.*_proxy)"
)


class Devices(NamedTuple):
    gpu_vendor: str = ""
    paths: Sequence[str] = ()


class Engine(NamedTuple):
    name: str
    program: str
    env: dict[str, str]

    def output(self, *words: str) -> tuple[str, str]:
        """With why it has failed, if it has."""
        return _output(processes.Command([self.program, *words], self.env))


def find(settings: shapes.RuntimeSettings) -> Engine:
    env = _with_modules(settings.get("modules", []))
    env = {k: v for k, v in env.items() if not _IGNORED.fullmatch(k)}
    wanted = [settings["name"]] if "name" in settings else NAMES
    for name in wanted:
        try:
            return Engine(name, processes.find_program(name.lower(), env.get("PATH", "")), env)
        except StartError:
            continue
    message = (
        f"{os.uname().nodename} has no {' or '.join(wanted)}. Install one on every compute node, "
        "or name its module in spec.pods.runtime.modules."
    )
    raise Blocked("RuntimeMissing", message, final=True)


def cause(output: bytes | bytearray) -> str:
    return " ".join(output.replace(b"FATAL:", b"").decode(errors="replace").split())[-800:]


def _with_modules(modules: Sequence[str]) -> dict[str, str]:
    if not modules:
        return dict(os.environ)
    argv = ["/bin/bash", "-lc", _LOAD, "sluice", *modules]
    output, failure = _output(processes.Command(argv, dict(os.environ)))
    if failure:
        node, asked = os.uname().nodename, " ".join(modules)
        message = f"`module load {asked}` fails on {node}: {failure}"
        raise Blocked("RuntimeMissing", f"{message}. Check spec.pods.runtime.modules.", final=True)
    entries = output.partition("\0sluice\0")[2].split("\0")
    return dict(entry.partition("=")[::2] for entry in entries if entry)


def _output(command: processes.Command) -> tuple[str, str]:
    output, errors = bytearray(), bytearray()

    def keeper(kept: bytearray) -> processes.Sink:
        return lambda data: kept.extend(data[: _MAX_OUTPUT - len(kept)])

    process = processes.Process(command, processes.Streams(split=True))
    code = process.finish(keeper(output), keeper(errors))
    return os.fsdecode(bytes(output)), cause(errors) or f"code {code}" if code else ""
