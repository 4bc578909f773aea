"""The systemd units of Slurm's daemons."""

from __future__ import annotations

import os
import pathlib
import re

from sluice.agent import system
from sluice.agent.slurm_setup import paths, undoing
from sluice.agent.slurm_setup.orders import Refusal, run
from sluice.agent.slurm_setup.releases import Release

_UNIT = """\
{mark}, as no unit ran this program.
[Unit]
Description=Slurm's {name}
After=network-online.target remote-fs.target munge.service
Wants=network-online.target

[Service]
Type={type}
ExecStart={program} {flags} ${options}
ExecReload=/bin/kill -HUP $MAINPID
LimitNOFILE=131072
TasksMax=infinity
{own}

[Install]
WantedBy=multi-user.target
"""
# Jobs outlive slurmd, and inherit its limits.
_SLURMD = "KillMode=process\nDelegate=yes\nLimitMEMLOCK=infinity\nLimitSTACK=infinity"


def require_unmasked(*names: str) -> None:
    for name in names:
        if _property(name, "LoadState") == "masked":
            raise Refusal(f"The unit {name} is masked. Run `systemctl unmask {name}` there.")


def provide(program: pathlib.Path, release: Release) -> None:
    """Keep a unit that runs this program with the options that it is given, or else write one."""
    name, options = program.name, f"{program.name.upper()}_OPTIONS"
    command = _property(name, "ExecStart")
    runs = [os.path.realpath(path) for path in re.findall(r"path=(\S+)", command)]
    if options in command and os.path.realpath(program) in runs:
        return
    notifies = name != "slurmdbd" and release >= (23, 11)
    file = pathlib.Path(paths.UNITS, f"{name}.service")
    undoing.vacate(file)
    text = _UNIT.format(
        mark=undoing.MARK,
        name=name,
        type="notify" if notifies else "simple",
        program=program,
        flags="--systemd" if notifies else "-D -s",
        options=options,
        own=_SLURMD if name == "slurmd" else f"User=slurm\nRuntimeDirectory={name}",
    )
    file.write_text(text)


def enable(*names: str) -> None:
    """This also has systemd read the units again."""
    run("env", "SYSTEMCTL_SKIP_SYSV=1", "systemctl", "enable", "--quiet", *names)


def start(name: str) -> None:
    if system.run("systemctl", "restart", name, timeout=1800).returncode:
        log = system.run("journalctl", "--no-pager", "--output=cat", "--lines=8", f"--unit={name}")
        raise Refusal(f"{log.stdout}{name} did not start.")


def _property(name: str, key: str) -> str:
    return system.run("systemctl", "show", "--value", f"--property={key}", name).stdout.strip()
