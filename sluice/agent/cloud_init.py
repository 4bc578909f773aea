"""Hands a claim's cloud-config to the machine's own cloud-init, having noted what it changes."""

from __future__ import annotations

import contextlib
import os
import pathlib
import re
import shlex
import shutil
from collections.abc import Iterator
from typing import Any

from sluice.agent import claims, system
from sluice.agent.changes import Journal

# Its lines that would crowd the commands' own last words out of a condition.
CHATTER = re.compile(r"^(Cloud-init v\. |.*\[WARNING\]: .* module scripts_user ).*\n", re.MULTILINE)

_STATUS = pathlib.Path("/var/lib/cloud/data/status.json")
_COMMANDS = pathlib.Path("/var/lib/cloud/instance/scripts/runcmd")
_SUDOERS = pathlib.Path("/etc/sudoers.d/90-cloud-init-users")


@contextlib.contextmanager
def prepared(plan: dict[str, Any], journal: Journal) -> Iterator[str]:
    """Yield the script that runs cloud-init."""
    if shutil.which("cloud-init") is None:
        raise OSError("The machine has no cloud-init on root's PATH")
    _expect(plan, journal)
    config, status = claims.FOLDER / "cloud-config.yaml", claims.FOLDER / "cloud-init-status.json"
    config.write_text(plan["cloudConfig"], encoding="utf-8")
    # cloud-init's exit status counts every error in this file, also those of earlier runs.
    with contextlib.suppress(FileNotFoundError):
        shutil.move(_STATUS, status)
    try:
        # The option --file has changed places between releases, and this variable has not.
        yield f"CLOUD_CFG={shlex.quote(str(config))} exec cloud-init modules --mode=config\n"
    finally:
        config.unlink()
        _COMMANDS.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.move(status, _STATUS)


def _expect(plan: dict[str, Any], journal: Journal) -> None:
    # It holds the commands, and so perhaps secrets, and a power cut would leave it there.
    journal.expect(_COMMANDS)
    for file in plan["files"]:
        journal.expect(pathlib.Path(file["path"]).resolve(), append=file["append"])
    if plan["mounts"]:
        journal.expect(pathlib.Path("/etc/fstab"), append=True)
    mounted = {mount.path for mount in system.mounts()}
    for point in (os.path.realpath(entry[1]) for entry in plan["mounts"]):
        if point not in mounted:
            journal.expect_folders(pathlib.Path(point))
            journal.note_mount(point)
    if plan["users"]:
        journal.expect(_SUDOERS, append=True)
    for user in plan["users"]:
        account = system.account(user["name"])
        if account is None:
            journal.expect_user(user["name"], user["home"])
        elif user["keys"]:
            journal.expect(pathlib.Path(account.pw_dir, ".ssh/authorized_keys"), append=True)
