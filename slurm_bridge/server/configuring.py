"""Installs Slurm's configuration, and puts the last good one back if Slurm rejects it."""

from __future__ import annotations

import asyncio
import json
import pathlib
import re
import tempfile
import time

from slurm_bridge.server import processes
from slurm_bridge.server.errors import Outage, Refusal
from slurm_bridge.server.ledger import write_durably

_FILE_NAME = re.compile(r"[a-z_]+\.conf")
_COMPLAINT = re.compile(r"\b(?:error|fatal): (.*)")
_START_SECONDS = 20

Files = dict[str, str]


class Configurator:
    def __init__(self, state: pathlib.Path, folder: pathlib.Path) -> None:
        self._good = state / "configuration.json"
        # Exists while the files on disk may be other than the good ones.
        self._trial = state / "configuration.trial"
        self._folder = folder
        self._rejected: tuple[Files, str] | None = None
        self._turn = asyncio.Lock()

    async def apply(self, files: Files) -> None:
        """An unchanged configuration starts nothing: an admin may have stopped slurmctld."""
        if not all(map(_FILE_NAME.fullmatch, files)) or "slurm.conf" not in files:
            raise Refusal("A configuration is slurm.conf and other files named like it.")
        async with self._turn:
            good = json.loads(self._good.read_text())["files"] if self._good.exists() else {}
            if files == good and not self._trial.exists():
                self._rejected = None
                return
            # Each attempt disturbs slurmctld, so a working cluster tries a bad one only once.
            if good and self._rejected and self._rejected[0] == files:
                raise Refusal(self._rejected[1])
            complaint = await _check_syntax(files) or await self._switch(files, good)
            if complaint:
                self._rejected = (files, complaint)
                raise Refusal(complaint)
            write_durably(self._good, json.dumps({"version": 1, "files": files}))
            self._trial.unlink()

    async def _switch(self, files: Files, good: Files) -> str:
        running = bool(good) and await _answers()
        if good and not running and not self._trial.exists():
            raise Outage("slurmctld does not answer, so its configuration stays as it is")
        began = time.time()
        write_durably(self._trial, "")
        self._install(files, replacing=good)
        try:
            if await (_reconfigure() if running else _restart()):
                return ""
        except Outage:
            pass
        complaint = await _journal_since(began)
        self._install(good, replacing=files)
        if not good:
            await processes.run("systemctl", "stop", "slurmctld")
        elif not await _answers():
            await _restart()
        self._trial.unlink()
        return complaint

    def _install(self, files: Files, *, replacing: Files) -> None:
        for name, text in files.items():
            write_durably(self._folder / name, text, 0o644)
        for name in replacing.keys() - files.keys():
            (self._folder / name).unlink(missing_ok=True)


async def _check_syntax(files: Files) -> str:
    """Any Slurm command parses the file first, and this one then asks no daemon."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            pathlib.Path(folder, name).write_text(text)
        where = {"SLURM_CONF": f"{folder}/slurm.conf"}
        result = await processes.run("scontrol", "show", "hostnames", "x", env=where)
    complaint = _complaints(result.errors.replace(f"{folder}/", ""))
    return complaint or (result.errors if result.code else "")


async def _answers() -> bool:
    return (await processes.run("scontrol", "ping")).code == 0


async def _reconfigure() -> bool:
    return (await processes.run("scontrol", "reconfigure")).code == 0 and await _comes_up()


async def _restart() -> bool:
    await processes.run("systemctl", "reset-failed", "slurmctld")
    started = await processes.run("systemctl", "restart", "slurmctld")
    return started.code == 0 and await _comes_up()


async def _comes_up() -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while not await _answers():
        active = await processes.run("systemctl", "is-active", "--quiet", "slurmctld")
        if active.code or time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.1)
    return True


async def _journal_since(began: float) -> str:
    await processes.run("journalctl", "--sync")
    options = ("--unit=slurmctld", f"--since=@{began:.6f}", "--output=cat", "--no-pager")
    text = (await processes.run("journalctl", *options)).output
    # Later lines come from the old slurmctld, which carries on.
    cause = "".join(re.split(r"(fatal: .*)", text, maxsplit=1)[:2])
    return _complaints(cause) or "slurmctld did not start; see `journalctl -u slurmctld`"


def _complaints(text: str) -> str:
    return "; ".join(list(dict.fromkeys(_COMPLAINT.findall(text)))[-4:])[:1000]
