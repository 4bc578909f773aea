"""Readies a machine that a Site has made. This file is sent alone, so it imports no other.

Each action is safe to repeat.
"""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import shutil
import subprocess
import time
from typing import Any

_RESULT = "run/cloud-init/result.json"
# It is in memory, and so in no image.
_STASH = "run/sluice/identity"
_MACHINE_ID = "etc/machine-id"
_IDENTITY = (
    "etc/ssh/ssh_host_*",
    "etc/munge/munge.key",
    "etc/wireguard/*",
    "var/lib/cloud",
    "var/lib/dbus/machine-id",
    "var/lib/dhcp/*.leases",
    "var/lib/dhcpcd/duid",
    "var/lib/dhcpcd/secret",
    "var/lib/NetworkManager/secret_key",
    "var/lib/systemd/credential.secret",
    "var/lib/systemd/random-seed",
)
_OWN_KEY = "etc/ssh/ssh_host_ed25519_key"
_FIRST_KEY = "etc/ssh/ssh_host_ecdsa_key"
_SKEW_SECONDS = 3


class Guest:
    def __init__(self, root: str = "/") -> None:
        self._root = pathlib.Path(root)
        self._stash = self._root / _STASH

    def await_cloud_init(self, patience: float) -> dict[str, Any]:
        result, deadline = self._root / _RESULT, time.monotonic() + patience
        while not result.exists():
            if time.monotonic() > deadline:
                return {"done": False}
            time.sleep(0.2)
        errors = json.loads(result.read_text())["v1"]["errors"]
        return {"done": True, "errors": [str(error)[:300] for error in errors[:5]]}

    def seal(self) -> dict[str, Any]:
        """Take the machine's identity off its disk, so that an image can be made of that."""
        self._stash.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in self._identity():
            if not path.is_symlink():
                _copy(path, self._stashed(path))
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            # sshd reads its keys at each login. cloud-init removes such links on a new machine.
            if path.name.startswith("ssh_host_") and not path.is_symlink():
                path.symlink_to(self._stashed(path))
        machine_id = self._root / _MACHINE_ID
        if machine_id.exists() and machine_id.read_bytes():
            _copy(machine_id, self._stashed(machine_id))
            machine_id.write_bytes(b"")
        os.sync()
        return {}

    def make_key(self) -> dict[str, Any]:
        """Offer a host key that has never left the machine, beside the one from the user data."""
        self._unseal()
        key = self._root / _OWN_KEY
        if not key.exists():
            _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(key))
        public = _run("ssh-keygen", "-y", "-f", str(key))
        self.reload_sshd()
        return {"hostKey": public}

    def retire_key(self) -> dict[str, Any]:
        for name in (_FIRST_KEY, f"{_FIRST_KEY}.pub"):
            (self._root / name).unlink(missing_ok=True)
        # Or a crash could bring back the old key, and lose the one that is pinned.
        os.sync()
        self.reload_sshd()
        return {}

    def set_clock(self, now: float) -> dict[str, Any]:
        """`now` is a little old by the time it arrives, so the clock only ever goes forward."""
        if now - time.time() > _SKEW_SECONDS:
            time.clock_settime(time.CLOCK_REALTIME, now)
        return {}

    def reload_sshd(self) -> None:
        try:
            _run("systemctl", "try-reload-or-restart", "ssh.service")
        except OSError:
            _run("systemctl", "try-reload-or-restart", "sshd.service")

    def _identity(self) -> list[pathlib.Path]:
        return [path for pattern in _IDENTITY for path in sorted(self._root.glob(pattern))]

    def _stashed(self, path: pathlib.Path) -> pathlib.Path:
        return self._stash / path.relative_to(self._root).as_posix().replace("/", "%")

    def _unseal(self) -> None:
        for kept in sorted(self._stash.glob("*")):
            path = self._root / kept.name.replace("%", "/")
            if path.is_symlink():
                path.unlink()
            _copy(kept, path)
        with contextlib.suppress(FileNotFoundError):
            # In one step, so that a repeat never puts back part of a folder.
            shutil.rmtree(self._stash.rename(f"{self._stash}.{time.time_ns()}"))


def _copy(source: pathlib.Path, target: pathlib.Path) -> None:
    """With owners and security labels, which shutil would drop."""
    _run("cp", "--archive", "--no-target-directory", "--", str(source), str(target))


def _run(*argv: str) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"{argv[0]} failed: {done.stderr.strip()[-200:]}")
    return done.stdout.strip()


def main(action: str, arguments: list[float]) -> None:
    try:
        print(json.dumps(getattr(Guest(), action)(*arguments)))
    except (OSError, ValueError, KeyError) as error:
        print(json.dumps({"error": str(error)}))
