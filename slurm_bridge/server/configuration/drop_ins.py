"""Has systemd restart a slurmctld that crashes, and run `prestart` before the daemons.

The bridge writes these, and not the bootstrap, so that they always match its own release.
"""

from __future__ import annotations

import os
import pathlib
import sys

from slurm_bridge import durable
from slurm_bridge.protocol import wellknown
from slurm_bridge.server.prestart import slurmctld
from slurm_bridge.slurm import processes

UNITS = pathlib.Path("/etc/systemd/system")
_BUNDLE = pathlib.Path(wellknown.SETUP_SCRIPT).with_name("bridge") / "current"
# `+` runs it as root. With `-`, Slurm starts even if it fails, as only job ids are at stake.
_SETTINGS = {
    "slurmctld": (
        "Restart=on-failure\nRestartSec=2\nExecStartPre=-+{prestart}\n"
        "ExecStopPost=-+/bin/sh -c 'echo $$SERVICE_RESULT >{last_stop}'\n"
    ),
    "slurmdbd": "TimeoutSec=infinity\nExecStartPre=+{prestart}\n",
}


async def install(state: pathlib.Path) -> None:
    files = {
        UNITS / f"{unit}.service.d/sluice-bridge.conf": _text(unit, state) for unit in _SETTINGS
    }
    if all(file.exists() and file.read_text() == text for file, text in files.items()):
        return
    undo = pathlib.Path(wellknown.UNDO_FOLDER, "bridge-drop-ins")
    undo.parent.mkdir(exist_ok=True)
    durable.write(undo, f"rm -fv {' '.join(map(str, files))}\nsystemctl daemon-reload\n")
    for file, text in files.items():
        file.parent.mkdir(exist_ok=True)
        durable.write(file, text, 0o644)
    await processes.run("systemctl", "daemon-reload")


def _text(unit: str, state: pathlib.Path) -> str:
    variables = f"PATH={os.environ['PATH']} PYTHONPATH={_BUNDLE}"
    module = f"{slurmctld.__package__}.{unit}"
    prestart = f"/usr/bin/env {variables} {sys.executable} -S -m {module} {state}"
    settings = _SETTINGS[unit].format(prestart=prestart, last_stop=state / slurmctld.LAST_STOP)
    return f"# Written by Sluice.\n[Unit]\nStartLimitIntervalSec=0\n[Service]\n{settings}"
