"""Readies a machine that a Site has made. This file is sent alone, so it imports no other.

Each action is safe to repeat.
"""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import shutil
import socket
import subprocess
import time
from typing import Any

_RESULT = "run/cloud-init/result.json"
# It is in memory, and so in no image.
_STASH = "run/sluice/identity"
_MACHINE_ID = "etc/machine-id"
_HOST_KEYS = "etc/ssh/ssh_host_*"
_IDENTITY = (
    _HOST_KEYS,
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
_RELOAD_SECONDS = 5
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

    def finish_boot(self, patience: float, port: int) -> dict[str, Any]:
        """Two steps in one login, for a machine of which no image is taken."""
        result = self.await_cloud_init(patience)
        return {**result, **self.make_key(port)} if result["done"] else result

    def seal(self) -> dict[str, Any]:
        """Take the machine's identity off its disk, so that an image can be made of that."""
        self._stash.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in self._identity():
            if not path.is_symlink():
                _copy(path, self._stashed(path))
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
            # Older sshds read their keys at each login. A new machine's cloud-init removes links.
            if path.name.startswith("ssh_host_") and not path.is_symlink():
                path.symlink_to(self._stashed(path))
        machine_id = self._root / _MACHINE_ID
        if machine_id.exists() and machine_id.read_bytes():
            _copy(machine_id, self._stashed(machine_id))
            machine_id.write_bytes(b"")
        os.sync()
        return {}

    def make_key(self, port: int) -> dict[str, Any]:
        """Offer a host key that was never in user data or an image, beside the first one."""
        self._unseal()
        key = self._root / _OWN_KEY
        for path in self._root.glob(f"{_OWN_KEY}*"):
            path.unlink()
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(key))
        # Or a power cut could lose the key that is about to be pinned.
        os.sync()
        self.reload_sshd(port)
        return {"hostKey": key.with_suffix(".pub").read_text()}

    def retire_keys(self, port: int) -> dict[str, Any]:
        for path in set(self._root.glob(_HOST_KEYS)) - set(self._root.glob(f"{_OWN_KEY}*")):
            path.unlink()
        os.sync()
        self.reload_sshd(port)
        return {}

    def set_clock(self, now: float) -> dict[str, Any]:
        """`now` is a little old by the time it arrives, so the clock only ever goes forward."""
        if now - time.time() > _SKEW_SECONDS:
            time.clock_settime(time.CLOCK_REALTIME, now)
        return {}

    def reload_sshd(self, port: int) -> None:
        try:
            _run("systemctl", "try-reload-or-restart", "ssh.service")
        except OSError:
            _run("systemctl", "try-reload-or-restart", "sshd.service")
        # It stops listening for a moment, and the manager's next login comes at once.
        deadline = time.monotonic() + _RELOAD_SECONDS
        while not _greets(port) and time.monotonic() < deadline:
            time.sleep(0.1)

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


def _greets(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 5) as link:
        return bool(link.recv(1))
    return False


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
