"""Changes to the host that are written down first, so that exactly these can be undone."""

from __future__ import annotations

import base64
import contextlib
import os
import pathlib
import shutil
import subprocess
from typing import Any

from capi_provider.agent import system

_NO_SUCH_USER = 6
_UNIT_FOLDER = "/etc/systemd/system"


class Journal:
    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder
        self._file = folder / "changes.json"
        self._entries: list[dict[str, Any]] = system.load(self._file, [])

    def preserve(self, path: pathlib.Path) -> None:
        """Arrange for a file to be put back as it is now, or removed if it does not exist."""
        backup = None
        if path.exists():
            backup = self._folder / f"backup-{len(self._entries)}"
            _copy(path, backup)
        self._note(kind="file", path=str(path), backup=backup and backup.name)

    def write(self, path: pathlib.Path, data: bytes, mode: int, *, append: bool = False) -> None:
        path = path.resolve()
        self.make_folders(path.parent)
        appending = append and path.exists()
        if appending and not data:
            return
        if appending:
            data = data if path.read_bytes()[-1:] in (b"", b"\n") else b"\n" + data
            self._note(kind="appended", path=str(path), data=base64.b64encode(data).decode())
        else:
            self.preserve(path)
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if appending else os.O_TRUNC)
        with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
            if not appending:
                os.fchmod(file.fileno(), mode)
            file.write(data)

    def expect(self, path: pathlib.Path) -> None:
        """Another program is about to write this file, and to make the folders above it."""
        path = path.resolve()
        self.expect_folders(path.parent)
        self.preserve(path)

    def expect_folders(self, path: pathlib.Path) -> None:
        noted = {entry["path"] for entry in self._entries if entry["kind"] == "folder"}
        for folder in [*reversed(path.parents), path]:
            if not folder.exists() and str(folder) not in noted:
                self._note(kind="folder", path=str(folder))

    def expect_user(self, name: str, home: str) -> None:
        # useradd adopts a home that exists, and that one is somebody's data.
        self._note(kind="user", name=name, home=None if os.path.lexists(home) else home)

    def make_folders(self, path: pathlib.Path) -> None:
        for folder in [*reversed(path.parents), path]:
            if not folder.exists():
                self._note(kind="folder", path=str(folder))
                folder.mkdir()
                folder.chmod(0o755)

    def add_user(self, name: str, home: str, options: list[str]) -> None:
        self.expect_user(name, home)
        subprocess.run(["useradd", "-m", "--home-dir", home, *options, "--", name], check=True)

    def units(self) -> list[str]:
        """The systemd units that exist only because of these changes."""
        created = [e["path"] for e in self._entries if e["kind"] == "file" and not e["backup"]]
        paths = map(pathlib.Path, created)
        return [p.name for p in paths if str(p.parent) == _UNIT_FOLDER and "@." not in p.name]

    def mount_points(self) -> list[str]:
        return [entry["path"] for entry in self._entries if entry["kind"] == "mount"]

    def note_mount(self, path: str) -> None:
        self._note(kind="mount", path=path)

    def undo(self) -> list[str]:
        """Undo what can be, newest first. Return what could not, and keep it for a retry."""
        failures = []
        for entry in reversed(list(self._entries)):
            try:
                self._undo(entry)
            except OSError as error:
                failures.append(f"{entry.get('path') or entry['name']} ({error.strerror or error})")
                continue
            self._entries = [item for item in self._entries if item is not entry]
            # Struck off at once: undoing an append twice could cut someone else's line.
            system.save(self._file, self._entries)
        return failures

    def _note(self, **entry: object) -> None:
        self._entries.append(entry)
        system.save(self._file, self._entries)

    def _undo(self, entry: dict[str, Any]) -> None:
        if entry["kind"] == "user":
            done = system.run("userdel", "--force", "--", entry["name"])
            if done.returncode not in (0, _NO_SUCH_USER):
                raise OSError(done.stderr.strip())
            if entry["home"] and not system.is_shared(entry["home"]):
                system.remove(pathlib.Path(entry["home"]))
            return
        path = pathlib.Path(entry["path"])
        if entry["kind"] == "mount":
            if any(mount.path == entry["path"] for mount in system.mounts()):
                raise OSError("still mounted")
        elif system.is_shared(str(path)):
            return
        elif entry["kind"] == "folder":
            with contextlib.suppress(OSError):
                path.rmdir()
        elif entry["kind"] == "appended":
            _cut(path, base64.b64decode(entry["data"]))
        elif entry["backup"]:
            _copy(self._folder / entry["backup"], path)
        else:
            path.unlink(missing_ok=True)


def _cut(path: pathlib.Path, data: bytes) -> None:
    """Take out what was appended, and keep whatever an admin has changed since."""
    with contextlib.suppress(FileNotFoundError):
        before, found, after = path.read_bytes().rpartition(data)
        if found:
            path.write_bytes(before + (b"\n" if after and data[:1] == b"\n" else b"") + after)


def _copy(source: pathlib.Path, target: pathlib.Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)
    owner = source.stat()
    os.chown(target, owner.st_uid, owner.st_gid)
