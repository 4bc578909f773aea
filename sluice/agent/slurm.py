"""What a claim for a Slurm machine leaves on a host, beyond what its cloud-config wrote."""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import re
from collections.abc import Iterable, Iterator

from sluice.agent import claims, system, traces, undo_scripts
from sluice.agent.baseline import Baseline
from sluice.agent.changes import Journal
from sluice.agent.traces import Trace
from slurm_bridge.protocol import wellknown

SLURMD, _MUNGE = "slurmd.service", "munge.service"
UNITS = (SLURMD, "slurmctld.service", "slurmdbd.service", _MUNGE)
STATE = pathlib.Path("/var/lib/sluice/slurm")
FOLDERS = ("/etc/sluice", "/opt/sluice", str(STATE), "/run/slurm")
# An empty file for each uid that slurmd has started a job for.
ACCOUNTS = STATE / "accounts"

_SETTINGS = "/etc/sluice/slurm"
_MUNGE_KEY = pathlib.Path("/etc/munge/munge.key")
_CONFIGURATION = pathlib.Path(wellknown.CONFIG_FOLDER)
_GOOD, _TRIAL = ".sluice-good.json", ".sluice-trial"
# The bridge writes these, but so may the admin's configuration management.
_BRIDGES = (
    *(_GOOD, _TRIAL, "sluice-sites", "slurm.conf", "slurmdbd.conf", "cgroup.conf", "gres.conf"),
    *("topology.conf", "prolog", "epilog", "job_submit.lua"),
)
# An admin may keep things of their own beside these.
_OWN = (
    *(_SETTINGS, wellknown.TLS_FOLDER, str(undo_scripts.FOLDER), "/opt/sluice/bin"),
    *("/opt/sluice/bridge", str(STATE), "/run/slurm"),
)
_LAUNCH = re.compile(r"^(?:\S+ ){0,2}(?:Launching batch|launch task) .* UID[: ](\d+)", re.MULTILINE)
_DATABASE = ("mariadb", "backups")


def is_set_up_by(paths: Iterable[str]) -> bool:
    """Whether a cloud-config that writes these files is that of a Slurm machine."""
    return any(system.is_below(path, _SETTINGS) for path in paths)


def units_set_up_by(paths: list[str]) -> list[str]:
    given = [unit for unit in UNITS if _drop_in(unit) in paths]
    return [_MUNGE, *given]


def watch(journal: Journal) -> None:
    if not system.obstacle(_MUNGE_KEY.parent):
        journal.expect(_MUNGE_KEY)
    if not system.obstacle(_CONFIGURATION):
        for name in _BRIDGES:
            journal.watch(_CONFIGURATION / name)


def settle(journal: Journal, *, is_slurm: bool) -> None:
    """Tell the journal which of the files that it watches are the claim's work."""
    if not is_slurm:
        journal.settle(_MUNGE_KEY, is_claims=False)
    if not system.obstacle(_CONFIGURATION):
        for name in _BRIDGES:
            journal.settle(_CONFIGURATION / name, is_claims=is_slurm and _is_bridges(name))


def accounts(before: Baseline) -> set[int]:
    """A node that has no record of them is left with what its log still holds."""
    if ACCOUNTS.exists():
        return {int(path.name) for path, _ in system.entries(ACCOUNTS) if path.name.isdecimal()}
    lines = ("_UID=0", f"_SYSTEMD_UNIT={SLURMD}", f"--since=@{before.time:.0f}", "--output=cat")
    return set(map(int, _LAUNCH.findall(system.run("journalctl", *lines).stdout)))


def is_admins(process: system.Process) -> bool:
    """Whether it is one of Slurm's daemons, in a unit that lacks Sluice's settings."""
    is_daemon = process.unit in UNITS and process.unit == f"{process.name}.service"
    return is_daemon and not os.path.lexists(_drop_in(process.unit))


def key_folders(paths: list[str]) -> list[str]:
    """Where a machine with these files gets keys, so that cleaning must be able to reach them."""
    own = [_CONFIGURATION] if _drop_in("slurmctld.service") in paths else []
    return [*FOLDERS, *map(str, [_MUNGE_KEY.parent, *own])]


def holds_job(process: system.Process) -> bool:
    """With cgroup v2, slurmd puts its jobs in a scope beside its own service."""
    return any(u == SLURMD or u.endswith("slurmstepd.scope") for u in process.units)


def files(claim: str, before: Baseline) -> Iterator[Trace]:
    """A site's accounting is never deleted. It only makes way for the next cluster's."""
    database = [str(STATE / name) for name in _DATABASE]
    for path in (path for folder in FOLDERS for path in before.written_since(folder)):
        if path.parent == STATE and path.name in _DATABASE:
            kept = claims.KEPT / claim / path.name
            name = f"accounting data {path}, which is kept as {kept}"
            yield Trace(name, functools.partial(claims.keep, path, kept), str(path))
        elif system.is_below(str(path), *_OWN) and not system.is_below(str(path), *database):
            yield traces.file(path)
    is_plain = not system.obstacle(STATE) and STATE in dict(system.entries(STATE.parent))
    if is_plain and STATE.is_dir() and not any(STATE.iterdir()):
        yield Trace(f"folder {STATE}", STATE.rmdir, str(STATE))


def _drop_in(unit: str) -> str:
    return f"/etc/systemd/system/{unit}.d/sluice.conf"


def _is_bridges(name: str) -> bool:
    path = _CONFIGURATION / name
    # During a trial, the bridge has no record yet of what it wrote.
    if "sluice" in name or not os.path.lexists(path) or (_CONFIGURATION / _TRIAL).exists():
        return True
    with contextlib.suppress(OSError, ValueError):
        text = path.read_text()
        good = system.load(_CONFIGURATION / _GOOD, {}).get("files", {})
        return text == good.get(name) or text.startswith("# Written by Sluice")
    return False
