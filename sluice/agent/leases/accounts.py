"""Makes and locks a borrower's account. It is journalled, so the agent's cleaning removes it."""

from __future__ import annotations

import contextlib
import os
import pathlib
import pwd
import subprocess
from collections.abc import Callable
from typing import Any

from sluice.agent import claims, facts, ownership, system
from sluice.agent.changes import Journal
from slurm_bridge.protocol import wellknown

VERSION = 1
_RECORD = claims.FOLDER / "account.json"
_LOCAL_HOMES = pathlib.Path("/var/lib/sluice-homes")
_LONG_AGO = "1970-01-02"


class Refusal(Exception):
    pass


def open_account(**request: Any) -> dict[str, Any]:
    return _attempt(_open, request)


def lock_account(**request: Any) -> dict[str, Any]:
    return _attempt(_lock, request)


def _attempt(step: Callable[..., None], request: dict[str, Any]) -> dict[str, Any]:
    os.environ["PATH"] = wellknown.SYSTEM_PATH
    try:
        with claims.lock("claim"):
            step(**request)
    except (Refusal, OSError, subprocess.SubprocessError) as error:
        return {"error": str(error)}
    return {}


def _open(claim: str, account: str, uid: int, keys: list[str], sudo: bool, expires: str) -> None:
    """Safe to repeat. From the second time on, it only moves the account's last day."""
    _hold(claim)
    record = _record()
    if record is None:
        home = _unused_home(account, uid)
        record = {"version": VERSION, "name": account, "uid": uid, "home": home}
        system.save(_RECORD, record)
    if not record.get("made"):
        _make(account, uid, record["home"], keys, sudo=sudo)
        system.save(_RECORD, {**record, "made": True})
    if not _is_ours(account, uid):
        raise Refusal(f"the account {account} has been removed or replaced")
    _expire(account, expires)


def _lock(claim: str) -> None:
    """Before cleaning, or the borrower could log in again behind it."""
    if facts.claim_id() in (None, claim):
        # Turns away an `open` that is still on its way.
        if facts.claim_id() is None:
            claims.end(claim)
        elif (record := _record()) and _is_ours(record["name"], record["uid"]):
            system.save(_RECORD, {**record, "locked": True})
            _expire(record["name"], _LONG_AGO)
            _kill_all(record["uid"])


def _hold(claim: str) -> None:
    holder = facts.claim_id()
    if claims.has_ended(claim) or holder not in (None, claim):
        raise Refusal("the machine belongs to another claim")
    if holder is None:
        if busy := facts.schedulers():
            raise Refusal(f"the machine already runs {', '.join(busy)}")
        ownership.begin(claim)
    elif (_record() or {}).get("locked"):
        raise Refusal("the lease has ended")


def _record() -> dict[str, Any] | None:
    record: dict[str, Any] | None = system.load(_RECORD)
    if record and record["version"] != VERSION:
        raise Refusal("a newer Sluice made the account")
    return record


def _is_ours(name: str, uid: int) -> bool:
    account = system.account(name)
    return account is not None and account.pw_uid == uid


def _unused_home(name: str, uid: int) -> str:
    if system.account(name) or system.group(name):
        raise Refusal(f"it has an account or a group {name} already; choose another user name")
    if system.account(uid) or system.group(uid):
        raise Refusal(f"the id {uid} is in use; the Site's firstUID and lastUID must avoid it")
    # Cleaning never deletes from a shared file system, so a home there would outlast the lease.
    automatic = any(m.type == "autofs" and m.path == "/home" for m in system.mounts())
    homes = _LOCAL_HOMES if automatic or system.is_shared("/home") else pathlib.Path("/home")
    if os.path.lexists(homes / name):
        raise Refusal(f"{homes / name} exists already; choose another user name")
    return str(homes / name)


def _make(name: str, uid: int, home: str, keys: list[str], *, sudo: bool) -> None:
    """The account is expired throughout, so its owner cannot plant a link where root writes."""
    journal = Journal(claims.FOLDER)
    if not system.account(name):
        journal.make_folders(pathlib.Path(home).parent)
        # Its group gets the same id, and it gets no subordinate ids, which may be someone's.
        limits = dict.fromkeys(("UID_MIN", "UID_MAX", "GID_MIN", "GID_MAX"), uid)
        limits.update(SUB_UID_COUNT=0, SUB_GID_COUNT=0)
        shell = "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"
        options = [f"--uid={uid}", "--user-group", "--no-log-init", f"--shell={shell}"]
        options += ["--password=*", f"--expiredate={_LONG_AGO}"]
        journal.add_user(name, home, [*options, *(f"-K{k}={v}" for k, v in limits.items())])
    if not _is_ours(name, uid):
        raise Refusal(f"it has an account {name} already; choose another user name")
    # Not journalled: undoing a file in a home would follow the links that its owner has left.
    file = pathlib.Path(home, ".ssh/authorized_keys")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{key}\n" for key in keys))
    for path, mode in ((file, 0o600), (file.parent, 0o700), (pathlib.Path(home), 0o700)):
        path.chmod(mode)
        os.chown(path, uid, pwd.getpwnam(name).pw_gid)
    system.run("restorecon", "-R", home)  # Only where there is SELinux.
    if sudo:
        rule = f"{name} ALL=(ALL) NOPASSWD:ALL\n".encode()
        journal.write(pathlib.Path("/etc/sudoers.d", f"sluice-{name}"), rule, 0o440)


def _expire(name: str, day: str) -> None:
    done = system.run("usermod", f"--expiredate={day}", "--", name)
    if done.returncode:
        raise Refusal(f"usermod failed: {done.stderr.strip()}")


def _kill_all(uid: int) -> None:
    """In one system call, which a process cannot outrun by forking as it can a search of /proc."""
    if uid >= 1000:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            argv = ["sh", "-c", "kill -s KILL -- -1"]
            subprocess.run(argv, user=uid, group=uid, extra_groups=[], timeout=10)
