"""Changes to the host that are written down first, so that exactly these can be undone.

A file's entry has a `backup` of how it was, and in `written` a digest of how the claim left it. A
file that matches neither has been changed by somebody else, and stays.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import os
import pathlib
import shutil
import stat
import subprocess
from collections.abc import Iterator
from typing import Any

from sluice.agent import system
from sluice.agent.traces import Trace

_NO_SUCH_NAME = 6
_ABSENT = "absent"

Entry = dict[str, Any]


class Journal:
    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder
        self._file = folder / "changes.json"
        self._entries: list[Entry] = system.load(self._file, [])

    def watch(self, path: pathlib.Path) -> None:
        """Keep a copy of a file that the claim may come to write. See `settle`."""
        if not self._file_entry(path):
            self._preserve(path, written=_digest(path))

    def write(self, path: pathlib.Path, data: bytes, mode: int, *, append: bool = False) -> None:
        path = path.resolve()
        self.make_folders(path.parent)
        if append and not path.exists() and not self._file_entry(path):
            # It goes again only if it is empty once the addition is cut out.
            self._note(kind="empty", path=str(path))
            path.touch(0o600)
            path.chmod(mode)
        appending = append and path.exists()
        if appending and data and path.read_bytes()[-1:] not in (b"", b"\n"):
            data = b"\n" + data
        if appending and not self._file_entry(path):
            self._note(kind="appended", path=str(path), data=base64.b64encode(data).decode())
        else:
            self.expect(path)
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if appending else os.O_TRUNC)
        with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
            if not appending:
                os.fchmod(file.fileno(), mode)
            file.write(data)

    def expect(self, path: pathlib.Path, *, append: bool = False) -> None:
        """The bootstrap is about to write this file, and to make the folders above it."""
        path = path.parent.resolve() / path.name
        self.expect_folders(path.parent)
        if entry := self._file_entry(path):
            entry.update(written=None, pending=True)
            self._save()
        else:
            self._preserve(path, written=None, pending=True, append=append)

    def expect_folders(self, path: pathlib.Path) -> None:
        for folder in [*reversed(path.parents), path]:
            if not folder.exists() and str(folder) not in self.paths("folder"):
                self._note(kind="folder", path=str(folder))

    def expect_user(self, name: str, home: str) -> None:
        # useradd adopts a home that exists, and that one is somebody's data.
        real = os.path.realpath(home)
        self._note(kind="user", name=name, home=None if os.path.lexists(home) else real)

    def make_folders(self, path: pathlib.Path) -> None:
        path = path.resolve()
        self.expect_folders(path)
        for folder in [*reversed(path.parents), path]:
            if not folder.exists():
                folder.mkdir()
                folder.chmod(0o755)

    def add_user(self, name: str, home: str, options: list[str]) -> None:
        self.expect_user(name, home)
        subprocess.run(["useradd", "-m", "--home-dir", home, *options, "--", name], check=True)

    def add_group(self, name: str) -> None:
        self._note(kind="group", name=name)
        subprocess.run(["groupadd", "--", name], check=True)

    def note_mount(self, path: str) -> None:
        self._note(kind="mount", path=path)

    def seal(self) -> None:
        """The bootstrap is over, so whatever changes its files from here on is somebody else."""
        entries: list[Entry] = []
        for entry in self._entries:
            if entry.pop("pending", False):
                entry["written"] = _digest(pathlib.Path(entry["path"]))
            entries += self._as_addition(entry) or [entry]
        self._entries = entries
        self._save()

    def settle(self, path: pathlib.Path, *, is_claims: bool) -> None:
        """Say whether a watched file, as it now stands, is the claim's work."""
        if entry := self._file_entry(path):
            if is_claims:
                entry["written"] = _digest(path)
            entry.setdefault("written", self._digest_before(entry))

    def paths(self, kind: str) -> list[str]:
        return [entry["path"] for entry in self._entries if entry["kind"] == kind]

    def created(self) -> list[str]:
        return [e["path"] for e in self._entries if e["kind"] == "file" and not e["backup"]]

    def replaced(self) -> list[str]:
        return [e["path"] for e in self._entries if e["kind"] == "file" and e["backup"]]

    def users(self) -> list[str]:
        return [entry["name"] for entry in self._entries if entry["kind"] == "user"]

    def traces(self) -> Iterator[Trace]:
        """Newest first. Each is looked at only after the one before it has been dealt with."""
        for entry in reversed(list(self._entries)):
            if not self._obstacle(entry) and (name := self._describe(entry)):
                yield Trace(name, functools.partial(self._undo, entry), entry.get("path", ""))

    def left(self) -> list[tuple[str, str, pathlib.Path | None]]:
        """Each file that cannot be put back without harm, with the cause and its backup."""
        found = [(entry, self._obstacle(entry)) for entry in self._entries]
        return [(entry["path"], cause, self._backup(entry)) for entry, cause in found if cause]

    def _file_entry(self, path: pathlib.Path) -> Entry | None:
        wanted = ("file", str(path))
        return next((e for e in self._entries if (e["kind"], e.get("path")) == wanted), None)

    def _preserve(self, path: pathlib.Path, **fields: object) -> None:
        backup = None
        if os.path.lexists(path):
            backup = self._folder / f"backup-{len(self._entries)}"
            _copy(path, backup)
        self._note(kind="file", path=str(path), backup=backup and backup.name, **fields)

    def _as_addition(self, entry: Entry) -> list[Entry]:
        """What another program appended can be cut out again, whatever else changes."""
        path, backup = pathlib.Path(entry.get("path", "")), self._backup(entry)
        if not entry.pop("append", False) or not path.is_file():
            return []
        old, new = backup.read_bytes() if backup else b"", path.read_bytes()
        if not new.startswith(old):
            return []
        added = base64.b64encode(new[len(old) :]).decode()
        addition = {"kind": "appended", "path": str(path), "data": added}
        return [addition] if backup else [{"kind": "empty", "path": str(path)}, addition]

    def _note(self, **entry: object) -> None:
        self._entries.append(entry)
        self._save()

    def _save(self) -> None:
        system.save(self._file, self._entries)

    def _backup(self, entry: Entry) -> pathlib.Path | None:
        return self._folder / entry["backup"] if entry.get("backup") else None

    def _digest_before(self, entry: Entry) -> str:
        backup = self._backup(entry)
        return _digest(backup) if backup else _ABSENT

    def _obstacle(self, entry: Entry) -> str:
        if entry["kind"] not in ("file", "appended"):
            return ""
        path = pathlib.Path(entry["path"])
        if cause := system.obstacle(path if entry["kind"] == "appended" else path.parent):
            return cause
        if entry["kind"] == "appended" or entry.get("written") is None:
            return ""
        now, before = _digest(path), self._digest_before(entry)
        # A key is still the claim's after configuration management has changed its mode.
        is_claims = entry["written"] != before and now.split()[-1] == entry["written"].split()[-1]
        return "" if is_claims or now == before else "somebody else has changed it"

    def _describe(self, entry: Entry) -> str:
        """Empty where there is nothing to undo."""
        kind = entry["kind"]
        if kind in ("user", "group"):
            return f"{kind} {entry['name']}"
        path = pathlib.Path(entry["path"])
        if kind == "mount" or system.obstacle(path.parent):
            return ""
        if kind == "appended":
            return f"addition to {path}" if entry["data"] else ""
        if kind == "file":
            changed = _digest(path) != self._digest_before(entry)
            return f"{'change to' if entry['backup'] else 'file'} {path}" if changed else ""
        if system.obstacle(path) or not path.exists():
            return ""
        is_empty = not (any(path.iterdir()) if path.is_dir() else path.stat().st_size)
        return f"{'folder' if kind == 'folder' else 'file'} {path}" if is_empty else ""

    def _undo(self, entry: Entry) -> None:
        kind, path = entry["kind"], pathlib.Path(entry.get("path", ""))
        if kind in ("user", "group"):
            _delete_account(entry)
        elif kind == "appended":
            _cut(path, base64.b64decode(entry["data"]))
        elif backup := self._backup(entry):
            _copy(backup, path)
        elif kind == "folder":
            path.rmdir()
        else:
            path.unlink()
        # Struck off at once: undoing an append twice could cut someone else's line.
        self._entries = [item for item in self._entries if item is not entry]
        self._save()


def _delete_account(entry: Entry) -> None:
    program = ("userdel", "--force") if entry["kind"] == "user" else ("groupdel",)
    done = system.run(*program, "--", entry["name"])
    if done.returncode not in (0, _NO_SUCH_NAME):
        raise OSError(done.stderr.strip())
    if entry.get("home") and not system.obstacle(pathlib.Path(entry["home"])):
        system.remove(pathlib.Path(entry["home"]))


def _digest(path: pathlib.Path) -> str:
    try:
        found = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return _ABSENT
    if stat.S_ISLNK(found.st_mode):
        return f"link to {path.readlink()}"
    content = path.read_bytes() if stat.S_ISREG(found.st_mode) else b""
    return f"{found.st_mode:o} {found.st_uid}:{found.st_gid} {hashlib.sha256(content).hexdigest()}"


def _cut(path: pathlib.Path, data: bytes) -> None:
    """Take out what was appended, and keep whatever an admin has changed since."""
    with contextlib.suppress(FileNotFoundError):
        before, found, after = path.read_bytes().rpartition(data)
        if found:
            _copy(path, path, before + (b"\n" if after and data[:1] == b"\n" else b"") + after)


def _copy(source: pathlib.Path, target: pathlib.Path, content: bytes | None = None) -> None:
    """With its owner and labels, and in one step, so that no crash leaves half of /etc/fstab.

    A link is copied as a link, and is never written through.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, owner = target.with_name(f".{target.name}.sluice"), source.lstat()
    draft.unlink(missing_ok=True)
    if source.is_symlink():
        draft.symlink_to(source.readlink())
    else:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(source.read_bytes() if content is None else content)
            file.flush()
            os.fsync(file.fileno())
    os.chown(draft, owner.st_uid, owner.st_gid, follow_symlinks=False)
    shutil.copystat(source, draft, follow_symlinks=False)
    if content is not None:
        os.utime(draft, follow_symlinks=False)
    draft.replace(target)
