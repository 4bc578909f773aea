"""Starts and stops the lab's long-running processes."""

import json
import pathlib
import subprocess
from collections.abc import Callable, Sequence

from sluice.core import local_lab
from sluice.core.errors import SluiceError
from sluice.lab import cgroups, commands, layout, network

_RECORDS = layout.STATE / "services"
_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": str(layout.STATE),
    "LANG": "C.UTF-8",
    local_lab.VARIABLE: local_lab.WORD,
}


def start(name: str, argv: Sequence[commands.Word], *, namespace: str | None = layout.NAME) -> None:
    """Run a process inside one of the lab's network namespaces, and remember how."""
    words = [*(network.enter(namespace) if namespace else []), *map(str, argv)]
    _RECORDS.mkdir(parents=True, exist_ok=True)
    _record(name).write_text(json.dumps(words))
    resume(name)


def resume(name: str) -> None:
    """Start a stopped service again."""
    words = command(name)
    if running(name):
        return
    cgroups.remove(name)
    layout.LOGS.mkdir(exist_ok=True)
    with log_file(name).open("ab") as log:
        subprocess.run(
            cgroups.joining(name, ["setsid", "-f", *words]),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=_ENVIRONMENT,
            cwd="/",
            umask=0o022,
            check=True,
        )


def kill(name: str) -> None:
    """End a service and all its children with SIGKILL."""
    command(name)
    cgroups.remove(name)


def remove(name: str) -> None:
    """End a service, if there is one, so that `sluice lab up` does not start it again."""
    cgroups.remove(name)
    _record(name).unlink(missing_ok=True)


def running(name: str) -> bool:
    return bool(cgroups.processes(name))


def names() -> list[str]:
    return sorted(record.stem for record in _RECORDS.glob("*.json"))


def command(name: str) -> list[str]:
    if name not in names():
        raise SluiceError(f"The lab has no part named {name!r}. `sluice lab status` lists them.")
    words: list[str] = json.loads(_record(name).read_text())
    return words


def log_file(name: str) -> pathlib.Path:
    return layout.LOGS / f"{name}.log"


def wait_until_ready(name: str, probe: Callable[[], object]) -> None:
    """Wait for a service to answer, and fail at once, with its log, if it ends instead."""
    try:
        commands.wait_for(f"{name} to answer", lambda: not running(name) or probe(), 90)
        if not running(name):
            raise SluiceError(f"{name} has stopped.")
    except SluiceError as error:
        ending = commands.tail(log_file(name).read_text(errors="replace"))
        raise SluiceError(f"{error}\nThe end of {log_file(name)}:\n{ending}") from error


def wait_for_port(name: str, port: int) -> None:
    listeners = [*network.enter(), "ss", "--no-header", "-ltn", f"sport = :{port}"]
    wait_until_ready(name, lambda: commands.run(*listeners))


def _record(name: str) -> pathlib.Path:
    return _RECORDS / f"{name}.json"
