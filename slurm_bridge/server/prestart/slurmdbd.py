"""Lets another release of slurmdbd at a database only if it can convert it, and after a backup."""

from __future__ import annotations

import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import time

from slurm_bridge import durable
from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm.errors import Refusal

_OWN_UNIT = "sluice-mariadb"
_EXTERNAL_NAME = "{StorageHost}:{StoragePort}/{StorageLoc}"
_SPARE_BYTES = 256 << 20
# Since the last of these, there is a release each May and each November.
_RELEASES = ["20.11", "21.08", "22.05", "23.02", "23.11"]
_RELEASES += [f"{year}.{month}" for year in range(24, 100) for month in ("05", "11")]


class Books:
    """The database that slurmdbd.conf names, and what is known of it."""

    def __init__(self, state: pathlib.Path, settings: dict[str, str]) -> None:
        self.state, self.settings = state, settings
        self._backups = state / "backups"
        self._record = self._backups / "releases.json"
        self._is_own = "StorageHost" not in settings
        self._name = "mariadb" if self._is_own else _EXTERNAL_NAME.format(**settings)

    @classmethod
    def named_in(cls, folder: pathlib.Path, state: pathlib.Path) -> Books:
        """`state` is the bridge's folder."""
        pairs = re.findall(r'^(\w+)="?(.*?)"?$', (folder / "slurmdbd.conf").read_text(), re.M)
        return cls(state.parent, {key: value.replace("\\#", "#") for key, value in pairs})

    @property
    def release(self) -> str:
        """Of the last slurmdbd that was let at it, or empty if that is not known."""
        return str(self._records().get(self._name, {}).get("release", ""))

    @property
    def converting(self) -> bool:
        """Whether a backup has begun, and slurmdbd has not been seen to serve since."""
        return bool(self._records().get(self._name, {}).get("converting"))

    @property
    def obstacle(self) -> str:
        """Why slurmdbd was last kept from starting, if it has not started since."""
        return str(self._records().get(self._name, {}).get("obstacle", ""))

    def note(self, release: str, *, converting: bool = False, obstacle: str = "") -> None:
        self._backups.mkdir(mode=0o700, exist_ok=True)
        entry = {"release": release, "converting": converting, "obstacle": obstacle}
        known = {**self._records(), self._name: entry}
        durable.write(self._record, json.dumps({"version": 1, "databases": known}))

    def prepare_for(self, release: str) -> None:
        old = self.release
        if old == release:
            self.note(release, converting=self.converting)
            return
        try:
            _require_convertible(old, release)
            vouched = (self._backups / f"made-for-{release}").exists()
            empty = not vouched and self._is_empty(release)
            if not (vouched or empty):
                self.note(old, converting=True)
                self._back_up(release)
        except Refusal as refusal:
            self.note(old, obstacle=str(refusal))
            raise
        self.note(release, converting=not empty)

    def _records(self) -> dict[str, dict[str, object]]:
        return json.loads(self._record.read_text())["databases"] if self._record.exists() else {}

    def _is_empty(self, release: str) -> bool:
        if self._is_own:
            return not any(self.state.glob("mariadb/slurm_acct_db/*.frm"))
        return not self._client(("mariadb", "mysql"), release, "--execute=SHOW TABLES").strip()

    def _back_up(self, release: str) -> None:
        draft = self._backups / ("unfinished" if self._is_own else "unfinished.sql")
        if self._is_own:
            self._copy(draft)
        else:
            options = ("--single-transaction", "--no-tablespaces", f"--result-file={draft}")
            self._client(("mariadb-dump", "mysqldump"), release, *options)
        os.sync()
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        draft.rename(draft.with_name(f"{stamp}-before-{release}{draft.suffix}"))

    def _copy(self, draft: pathlib.Path) -> None:
        """The server's core package has no program for dumps, and its files are whole at rest."""
        shutil.rmtree(draft, ignore_errors=True)
        size = sum(file.lstat().st_size for file in (self.state / "mariadb").rglob("*"))
        # The queue is on the same file system, and must not find it full.
        if shutil.disk_usage(self._backups).free < size + _SPARE_BYTES:
            raise Refusal(f"{self._backups} has no room for a backup of the accounts. Free some")
        _run("systemctl", "stop", _OWN_UNIT)
        try:
            _run("cp", "--archive", "--reflink=auto", str(self.state / "mariadb"), str(draft))
        finally:
            _run("systemctl", "start", _OWN_UNIT)

    def _client(self, programs: tuple[str, str], release: str, *options: str) -> str:
        program = next(filter(None, map(shutil.which, programs)), None)
        if program is None:
            raise Refusal(
                f"slurmdbd {release} may convert the database {self._name}, which cannot be backed "
                f"up without {programs[0]}. Install that on the controller, or make a backup "
                f"yourself and then create the file {self._backups}/made-for-{release} there"
            )
        login = "--host={StorageHost}", "--port={StoragePort}", "--user={StorageUser}"
        argv = (*(word.format(**self.settings) for word in login), *options)
        database, password = self.settings["StorageLoc"], self.settings["StoragePass"]
        return _run(program, "--no-defaults", "--protocol=tcp", *argv, database, MYSQL_PWD=password)


def installed_release() -> str:
    return ".".join(_run("slurmdbd", "-V").split()[-1].split(".")[:2])


def _require_convertible(old: str, new: str) -> None:
    if old not in _RELEASES or new not in _RELEASES:
        return  # slurmdbd judges, once there is a backup.
    first, last = _RELEASES.index(old), _RELEASES.index(new)
    if last < first:
        raise Refusal(
            f"The accounting database is of Slurm {old}, which slurmdbd {new} cannot read. "
            f"Install Slurm {old} or later on the controller"
        )
    if last - first > (3 if new >= "24.11" else 2):
        raise Refusal(
            f"slurmdbd {new} cannot convert the accounting database of Slurm {old}. "
            f"Give the controller Slurm {_RELEASES[first + 2]} first"
        )


def _run(*argv: str, **variables: str) -> str:
    done = subprocess.run(argv, capture_output=True, text=True, env={**os.environ, **variables})
    if done.returncode:
        cause = " ".join(done.stderr.split())[-300:]
        raise Refusal(f"The accounting database could not be checked and backed up: {cause}")
    return done.stdout


if __name__ == "__main__":
    try:
        books = Books.named_in(pathlib.Path(wellknown.CONFIG_FOLDER), pathlib.Path(sys.argv[1]))
        books.prepare_for(installed_release())
    except Refusal as refusal:
        # In Slurm's form, which the bridge looks for in the journal.
        sys.exit(f"fatal: {refusal}")
