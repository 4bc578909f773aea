"""Installs Slurm's configuration, and puts the last good one back if Slurm rejects it."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import json
import pathlib
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Collection

from slurm_bridge import durable
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.server.configuration import accounting, daemons, drop_ins
from slurm_bridge.server.configuration.topology import Topology
from slurm_bridge.server.state.monitor import Monitor
from slurm_bridge.slurm import processes
from slurm_bridge.slurm.errors import Outage, Refusal

_FILE_NAME = re.compile(r"[a-z_]+\.conf|(pro|epi)log|job_submit\.lua")
_RETRY_SECONDS = 600
_DATABASE = accounting.FILE


@dataclasses.dataclass(frozen=True)
class Configuration:
    files: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    local_database: bool = False

    def values(self, key: str) -> list[str]:
        return re.findall(rf"^{key}=([^\s(]+)", self.files.get("slurm.conf", ""), re.MULTILINE)

    @property
    def controllers(self) -> list[str]:
        return re.findall(r"^SlurmctldHost=(.*)", self.files.get("slurm.conf", ""), re.MULTILINE)

    @property
    def is_primary(self) -> bool:
        return self.values("SlurmctldHost")[:1] == [socket.gethostname().split(".")[0]]

    @property
    def partition_lines(self) -> dict[str, str]:
        """By the first word of each."""
        lines = self.files.get("slurm.conf", "").splitlines()
        return {x.split()[0]: x for x in lines if x.startswith(("NodeSet=", "PartitionName="))}

    def states_changed_from(self, earlier: dict[str, str]) -> dict[str, str]:
        """The new State of each partition whose earlier line has another."""
        return {
            first_word.partition("=")[2]: _state_in(line)
            for first_word, line in self.partition_lines.items()
            if _state_in(line) != _state_in(earlier.get(first_word, line))
        }

    def keeping(self, earlier: dict[str, str]) -> Configuration:
        """The same, with those of the earlier partitions that it lacks."""
        kept = (line for name, line in earlier.items() if name not in self.partition_lines)
        extra = "".join(f"{line.replace('Default=YES', 'Default=NO')}\n" for line in kept)
        files = {**self.files, "slurm.conf": self.files["slurm.conf"] + extra}
        return dataclasses.replace(self, files=files)

    @property
    def accounting(self) -> tuple[str | None, bool]:
        return self.files.get(_DATABASE), self.local_database


class Configurator:
    def __init__(
        self, folder: pathlib.Path, state: pathlib.Path, monitor: Monitor, active: asyncio.Event
    ) -> None:
        self._folder, self._state = folder, state
        self._accounting = accounting.Accounting(folder, state)
        self._good = folder / ".sluice-good.json"
        # Exists while the files on disk may be other than the good ones.
        self._trial = folder / ".sluice-trial"
        # Beside the queue, for a controller that takes it over.
        self._partitions = state / "partitions.json"
        # Tells job_submit.lua which sites the nodes are in.
        self._sites = folder / "sluice-sites"
        self._monitor = monitor
        self._topology = Topology(folder)
        self._active = active
        self._rejected: tuple[Configuration, str, float] | None = None
        self._turn = asyncio.Lock()

    async def apply(self, request: pb.ConfigureRequest) -> None:
        """An unchanged configuration starts nothing: an admin may have stopped slurmctld."""
        new = Configuration(dict(request.files), request.local_database)
        if not all(map(_FILE_NAME.fullmatch, new.files)) or "slurm.conf" not in new.files:
            raise Refusal("A configuration is slurm.conf and other files named like it.")
        async with self._turn:
            await self._accounting.require_no_conversion()
            await drop_ins.install(self._state)
            good = self._load()
            if request.has_state and not good.files:
                _require_state(new)
            # Slurm would end the jobs of a missing partition. The next request removes it safely.
            if not good.files:
                new = new.keeping(self._earlier_partitions())
            if new == good and not self._trial.exists():
                self._rejected = None
                self._accounting.require_no_obstacle()
                return
            # Each attempt disturbs slurmctld, so a working cluster tries a bad one only rarely.
            tried, complaint, when = self._rejected or (None, "", 0.0)
            if good.files and tried == new and time.monotonic() - when < _RETRY_SECONDS:
                raise Refusal(complaint)
            await self._require_safe(new, good)
            try:
                await _check_syntax(new)
                await self._switch(new, good)
            except Refusal as error:
                self._rejected = (new, str(error), time.monotonic())
                raise
            # Partitions may have changed, and a start of slurmctld takes the nodes' weights away.
            if new.is_primary:
                with contextlib.suppress(Outage):
                    await self._monitor.refresh()

    async def place_nodes(self, changed: bool, lost_features: Collection[str]) -> None:
        """`changed` says that the monitor's view of them is out of date."""
        cluster = self._monitor.cluster
        sites = _site_list(cluster, lost_features)
        if cluster.known and sites != (self._sites.read_text() if self._sites.exists() else ""):
            await self._require_local()
            durable.write(self._sites, sites, 0o644)
        if self._topology.wanted and not cluster.error:
            await self._require_local()
            if changed:
                await self._monitor.refresh()
            async with self._turn:
                await self._topology.place(self._monitor.cluster.nodes)

    def _load(self) -> Configuration:
        if not self._good.exists():
            return Configuration()
        saved = json.loads(self._good.read_text())
        return Configuration(saved["files"], saved["local_database"])

    def _earlier_partitions(self) -> dict[str, str]:
        if not self._partitions.exists():
            return self._load().partition_lines
        return dict(json.loads(self._partitions.read_text())["lines"])

    async def _require_local(self) -> None:
        options = ("--noheadings", "--output=FSTYPE", f"--target={self._folder}")
        # Of several mounts on one folder, the last is the one that shows.
        kind = "".join((await processes.run("findmnt", *options)).output.split()[-1:])
        if kind not in wellknown.LOCAL_FILE_SYSTEMS:
            raise Refusal(
                f"{self._folder} on the controller is on {kind or 'an unknown file system'}, so "
                "another cluster may use it. Unmount it there"
            )

    async def _require_safe(self, new: Configuration, good: Configuration) -> None:
        await self._require_local()
        if new.is_primary and not good.is_primary and not self._active.is_set():
            raise Outage("Another controller still holds the state folder; stop that machine")
        if not good.files:
            return
        should_run = new.controllers == good.controllers and not self._trial.exists()
        if should_run and not await daemons.is_active("slurmctld"):
            raise Outage("slurmctld is stopped, so its configuration stays as it is")
        if removed := set(good.values("PartitionName")) - set(new.values("PartitionName")):
            # Slurm would end them.
            await self._monitor.refresh()
            jobs = [j.id for j in self._monitor.jobs if not j.ended and removed & set(j.partitions)]
            if jobs:
                names = ", ".join(sorted(removed))
                raise Refusal(f"Partition {names} cannot go while it has jobs, such as {jobs[0]}")

    async def _switch(self, new: Configuration, good: Configuration) -> None:
        interrupted = self._trial.exists()
        durable.write(self._trial, "")
        try:
            await self._activate(new, Configuration() if interrupted else good)
        except (Refusal, Outage):
            # The trial then stays, and the first request after the conversion completes it.
            await self._accounting.require_no_conversion()
            await self._roll_back(good, new)
            self._trial.unlink()
            raise
        durable.write(self._good, json.dumps({"version": 1, **dataclasses.asdict(new)}))
        if new.is_primary:
            record = {"version": 1, "lines": new.partition_lines}
            durable.write(self._partitions, json.dumps(record))
        self._trial.unlink()

    async def _activate(self, new: Configuration, old: Configuration) -> None:
        self._write(new, old)
        await self._switch_accounting(new, old)
        # A backup takes no reconfigure request, and no slurmctld changes its rank without a start.
        if new.controllers != old.controllers or not new.is_primary:
            await daemons.restart("slurmctld")
        # Also after a start: this is how running nodes learn of a new controller.
        if new.is_primary:
            await daemons.reconfigure(new.states_changed_from(self._earlier_partitions()))

    async def _roll_back(self, good: Configuration, bad: Configuration) -> None:
        self._write(good, bad)
        with contextlib.suppress(Refusal, Outage):
            await self._switch_accounting(good, bad)
            if not good.files:
                await daemons.stop("slurmctld")
            elif not await daemons.is_active("slurmctld"):
                await daemons.restart("slurmctld")

    async def _switch_accounting(self, new: Configuration, old: Configuration) -> None:
        if new.accounting == old.accounting:
            return
        wanted = _DATABASE in new.files
        await self._accounting.switch(wanted=wanted, local_database=new.local_database)
        # Each database gives the cluster an id, and slurmctld will not start with another on file.
        for folder in new.values("StateSaveLocation") if wanted and new.is_primary else ():
            pathlib.Path(folder, "clustername").unlink(missing_ok=True)

    def _write(self, new: Configuration, old: Configuration) -> None:
        for name, text in new.files.items():
            mode = 0o600 if name == _DATABASE else 0o644 if name.endswith(".conf") else 0o755
            durable.write(self._folder / name, text, mode)
        if _DATABASE in new.files:
            shutil.chown(self._folder / _DATABASE, "slurm")
        for name in old.files.keys() - new.files.keys():
            (self._folder / name).unlink(missing_ok=True)
        self._topology.write(self._monitor.cluster.nodes)


def _site_list(cluster: pb.Cluster, lost: Collection[str]) -> str:
    """A site that is only kept for queued jobs is not offered to new ones."""
    features = {name for node in cluster.nodes for name in node.features}
    sites = sorted(filter(wellknown.names_a_site, features))
    return "".join(f"{name}\n" for name in sites if name not in lost)


def _state_in(line: str) -> str:
    found = re.search(r" State=(\w+)", line, re.IGNORECASE)
    return found[1].upper() if found else "UP"


def _require_state(new: Configuration) -> None:
    """With an empty queue, slurmctld would end every running job as one that it does not know."""
    for folder in map(pathlib.Path, new.values("StateSaveLocation")):
        if not any(folder.glob("job_state*")):
            raise Outage(
                f"slurmctld is not started, as {folder} lacks the queue that the last controller "
                "had. Mount or restore that folder. To give the queue up, with every running job, "
                f"give this controller's Machine the annotation {wellknown.START_EMPTY_ANNOTATION}"
            )


async def _check_syntax(new: Configuration) -> None:
    """Any Slurm command parses the file first, and this one then asks no daemon."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in new.files.items():
            pathlib.Path(folder, name).write_text(text)
        where = {"SLURM_CONF": f"{folder}/slurm.conf"}
        result = await processes.run("scontrol", "show", "hostnames", "x", env=where)
    complaint = daemons.complaints(result.errors.replace(f"{folder}/", ""))
    if complaint or result.code:
        raise Refusal(complaint or result.errors)
