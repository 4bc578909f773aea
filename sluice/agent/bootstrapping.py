"""Applies a claim's plan exactly once, in a systemd unit that outlives the SSH connection."""

from __future__ import annotations

import base64
import hashlib
import os
import pathlib
import pwd
import shutil
import signal
import subprocess
import sys
import time
from typing import Any

from sluice.agent import (
    claims,
    cloud_init,
    facts,
    firewalld,
    kubernetes,
    ownership,
    slurm,
    system,
    undo_scripts,
)
from sluice.agent.changes import Journal
from slurm_bridge import durable

SENTINEL = pathlib.Path("/run/cluster-api/bootstrap-success.complete")
_OUTPUT_BYTES = 4096


class StepFailed(Exception):
    pass


def request(claim: str, plan: dict[str, Any], patience: float, roles: str = "") -> dict[str, Any]:
    """Start the bootstrap unless it has been, and wait a while for its result.

    While the admin's `roles` are "due", only claim the host. The manager runs them, and asks again.
    """
    with claims.lock("claim"):
        holder = facts.claim_id()
        if claims.has_ended(claim) or holder not in (None, claim):
            return _failed("The host belongs to another claim, so nothing was run")
        if holder is None:
            if cause := _objection(plan):
                return {"state": "refused", "cause": cause}
            ownership.begin(claim)
        # In this order, as the unit notes its start before it takes the plan.
        if roles and not (claims.PLAN.exists() or claims.STARTED.exists()):
            # Roles take long, and may mount a shared file system or start a daemon.
            if holder and (cause := _objection(plan)):
                return {
                    "state": "rolesFailed",
                    "cause": f"the check after the roles failed. {cause}",
                }
            if roles == "due":
                return {"state": "rolesDue", "python": sys.executable}
        if not claims.STARTED.exists():
            system.save(claims.PLAN, plan)
            _launch()
    deadline = time.monotonic() + patience
    while (result := _result()) is None and time.monotonic() < deadline:
        time.sleep(0.05)
    return result or {"state": "running"}


def execute() -> None:
    """The body of the unit."""
    with claims.lock("bootstrap"):
        if claims.STARTED.exists():
            return
        system.save(claims.STARTED, time.time())
        plan = system.load(claims.PLAN)
        claims.PLAN.unlink()
        os.umask(0o022)
        with claims.OUTPUT.open("ab") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        try:
            result = {"state": "succeeded", "warning": _apply(plan)}
        except (StepFailed, OSError, LookupError, subprocess.SubprocessError) as error:
            result = _failed(str(error))
        ownership.Ownership().seal()
        ending = claims.OUTPUT.read_bytes()[-_OUTPUT_BYTES:].decode(errors="replace")
        ending = cloud_init.CHATTER.sub("", ending)
        system.save(claims.RESULT, {**result, "output": ending})


def _objection(plan: dict[str, Any]) -> str:
    """Why the plan must not be run here, if it must not: cleaning could not undo it."""
    if busy := facts.schedulers():
        return f"The host already runs {', '.join(busy)}. Take it out of that cluster"
    paths = [file["path"] for file in plan["files"]]
    homes = [_home(user) for user in plan["users"] if user["keys"]]
    mounted = [os.path.realpath(entry[1]) for entry in plan["mounts"]]
    for path in [*paths, *homes]:
        hidden = path in homes and system.is_below(path, *mounted)
        if hidden or system.is_shared(path):
            return (
                f"{path} is on a file system that is not known to be local, where Sluice undoes "
                "nothing. Make it local, or take its file or SSH key out of the bootstrap data"
            )
    folders = [
        *(kubernetes.KEY_FOLDERS if kubernetes.is_set_up_by(paths) else ()),
        *(slurm.key_folders(paths) if slurm.is_set_up_by(paths) else ()),
    ]
    for folder in folders:
        if cause := system.obstacle(pathlib.Path(folder)):
            remedy = "Put a local folder there, or a bind mount of one"
            return f"Cleaning could not remove the keys in {folder}, as {cause}. {remedy}"
    return ""


def _home(user: dict[str, Any]) -> str:
    account = system.account(user["name"])
    return account.pw_dir if account else str(user["home"])


def _launch() -> None:
    # Named by content, so that a bootstrap under way keeps the version that it started with.
    archive = pathlib.Path(sys.argv[0]).read_bytes()
    program = claims.RUN_FOLDER / f"agent-{hashlib.sha256(archive).hexdigest()[:16]}.pyz"
    durable.write(program, archive)
    # Whatever the commands leave in the background stays in the unit, and ends with the claim.
    options = (f"--unit={claims.BOOTSTRAP_UNIT}", "--remain-after-exit", "--collect")
    launch = system.run("systemd-run", *options, sys.executable, "-I", str(program), "execute")
    if launch.returncode and "already" not in launch.stderr:
        raise OSError(f"systemd-run failed: {launch.stderr.strip()}")


def _result() -> dict[str, Any] | None:
    if not claims.STARTED.exists():
        return None
    try:
        with claims.lock("bootstrap", wait=False):
            interrupted = _failed("The bootstrap was interrupted, perhaps by a reboot")
            result: dict[str, Any] = system.load(claims.RESULT, interrupted)
            return result
    except BlockingIOError:
        return None


def _failed(cause: str) -> dict[str, Any]:
    return {"state": "failed", "cause": cause}


def _apply(plan: dict[str, Any]) -> str:
    """Return a warning, or raise."""
    journal = Journal(claims.FOLDER)
    deadline = time.monotonic() + plan["timeout"]
    # /run outlives a claim on a host that was not rebooted.
    SENTINEL.unlink(missing_ok=True)
    paths = [file["path"] for file in plan["files"]]
    if slurm.is_set_up_by(paths):
        slurm.watch(journal)
    if kubernetes.is_set_up_by(paths) and firewalld.is_running():
        journal.expect_folders(undo_scripts.FOLDER)
        firewalld.accept(kubernetes.traffic(paths), claims.FOLDER)
    if "cloudConfig" in plan:
        with cloud_init.prepared(plan, journal) as script:
            warning = _run_script("cloud-init", script, deadline)
    else:
        warning = _interpret(plan, journal, deadline)
    if plan["expectsSentinel"] and not SENTINEL.exists():
        raise StepFailed(warning or f"The commands did not create {SENTINEL}")
    if warning and not plan["expectsSentinel"]:
        raise StepFailed(warning)
    return warning


def _interpret(plan: dict[str, Any], journal: Journal, deadline: float) -> str:
    """Follow cloud-init's order."""
    warning = _run_script("bootcmd", plan["bootcmd"], deadline)
    for file in plan["files"]:
        _write(journal, file)
    for entry in plan["mounts"]:
        _mount(journal, entry)
    for user in plan["users"]:
        _add_user(journal, user)
    if failure := _run_script("installing packages", plan["packages"], deadline):
        raise StepFailed(failure)
    return _run_script("runcmd", plan["runcmd"], deadline) or warning


def _run_script(name: str, script: str, deadline: float) -> str:
    """Return how the script failed, if it did."""
    if not script:
        return ""
    # A file, since arguments are public and standard input belongs to the commands.
    path = claims.FOLDER / "script.sh"
    path.write_text(script, encoding="utf-8")
    environment = {"HOME": "/root", **os.environ}
    with subprocess.Popen(["sh", str(path)], env=environment, start_new_session=True) as process:
        try:
            code = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise StepFailed(f"{name} ran past spec.bootstrapTimeoutSeconds") from None
        finally:
            path.unlink()
    return f"{name} ended with exit status {code}" if code else ""


def _write(journal: Journal, file: dict[str, Any]) -> None:
    path = pathlib.Path(file["path"])
    journal.write(path, base64.b64decode(file["data"]), file["mode"], append=file["append"])
    user, _, group = file["owner"].partition(":")
    shutil.chown(path, _name_or_id(user), _name_or_id(group) if group else -1)


def _name_or_id(text: str) -> Any:
    return int(text) if text.isdecimal() else text


def _mount(journal: Journal, entry: list[str]) -> None:
    point = os.path.realpath(entry[1])
    if any(mount.path == point for mount in system.mounts()):
        return
    journal.make_folders(pathlib.Path(point))
    journal.write(pathlib.Path("/etc/fstab"), " ".join(entry).encode() + b"\n", 0o644, append=True)
    journal.note_mount(point)
    # As in cloud-init, a failure is not final: later commands may install the mount helper.
    print(system.run("mount", point).stderr, end="", flush=True)


def _add_user(journal: Journal, user: dict[str, Any]) -> None:
    name = user["name"]
    if not system.account(name):
        for group in user["groups"]:
            if not system.group(group):
                journal.add_group(group)
        journal.add_user(name, user["home"], user["options"])
        if user["password"]:
            line = f"{name}:{user['password']}\n".encode()
            subprocess.run(["chpasswd", "--encrypted"], input=line, check=True)
    if user["sudo"]:
        rules = "".join(f"{name} {rule}\n" for rule in user["sudo"]).encode()
        # sudo skips files whose names hold a dot.
        path = pathlib.Path("/etc/sudoers.d", f"sluice-{name.replace('.', '_')}")
        if subprocess.run(["visudo", "--check", "--file=-"], input=rules).returncode:
            raise StepFailed(f"The sudo rule of user {name} is not valid")
        journal.write(path, rules, 0o440)
    if user["keys"]:
        _authorize(journal, pwd.getpwnam(name), user["keys"])


def _authorize(journal: Journal, account: pwd.struct_passwd, keys: list[str]) -> None:
    path = pathlib.Path(os.path.realpath(account.pw_dir), ".ssh/authorized_keys")
    if path.resolve() != path:
        raise StepFailed(f"{path} is behind a symbolic link, which root must not write through")
    new = [item for item in (path.parent, path) if not item.exists()]
    journal.write(path, "".join(f"{key}\n" for key in keys).encode(), 0o600, append=True)
    for item in new:
        os.chown(item, account.pw_uid, account.pw_gid, follow_symlinks=False)
