"""The two systemd units that bring the tunnels back after a crash or a reboot."""

from __future__ import annotations

import pathlib
import sys

from sluice.agent import system
from sluice.agent.mesh import firewall, network, records
from slurm_bridge import durable

GUARD = "sluice-mesh-guard.service"
TUNNEL = "sluice-mesh.service"
_FOLDER = pathlib.Path("/etc/systemd/system")
_PROGRAM = f"{sys.executable} -I {records.PROGRAM}"
# The guard has no ExecStop, so that stopping a unit never opens the way in the clear. Neither
# has the default dependencies: the guard must precede the network, and the tunnel outlast mounts.
_TEXTS = {
    GUARD: f"""\
[Unit]
Description=Sluice: no traffic to other sites outside WireGuard
DefaultDependencies=no
RequiresMountsFor={records.FOLDER}
Wants=network-pre.target
Before=network-pre.target sysinit.target
[Service]
Type=oneshot
RemainAfterExit=yes
UMask=0077
ExecStart={_PROGRAM} guard
[Install]
WantedBy=sysinit.target
""",
    TUNNEL: f"""\
[Unit]
Description=Sluice: WireGuard to other sites
DefaultDependencies=no
RequiresMountsFor={records.FOLDER}
After={GUARD} sysinit.target {firewall.UNIT}
Before=network.target shutdown.target
Conflicts=shutdown.target
StartLimitIntervalSec=0
[Service]
UMask=0077
ExecStart={_PROGRAM} serve
ExecStartPost={_PROGRAM} connect
ExecStartPost=-{_PROGRAM} admit
ExecStopPost=-ip link delete {network.DEVICE}
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
""",
}


def install() -> None:
    """A changed unit takes effect at its next start, as a restart would interrupt traffic."""
    changed = [name for name in _TEXTS if put(_FOLDER / name, _TEXTS[name].encode(), 0o644)]
    if changed or not all(state["enabled"] for state in system.unit_states(_TEXTS).values()):
        network.run("systemctl", "enable", "--quiet", *_TEXTS)


def restart() -> None:
    if system.run("systemctl", "restart", TUNNEL, timeout=15).returncode:
        log = system.run("journalctl", "--output=cat", "--lines=30", f"--unit={TUNNEL}").stdout
        # Without systemd's own lines, and the banner that wireguard-go draws.
        causes = [line for line in log.splitlines() if line.isascii() and TUNNEL not in line]
        raise OSError(f"{TUNNEL} does not start: {' | '.join(causes[-2:])[-300:]}")


def remove() -> list[str]:
    """Return what remains."""
    present = [name for name in _TEXTS if (_FOLDER / name).exists()]
    if present:
        system.run("systemctl", "disable", "--no-reload", *present)
        system.run("systemctl", "stop", *present)
        system.run("systemctl", "reset-failed", *present)
        for name in present:
            (_FOLDER / name).unlink()
        system.run("systemctl", "daemon-reload")
    return [name for name, state in system.unit_states(_TEXTS).items() if any(state.values())]


def put(path: pathlib.Path, data: bytes, mode: int) -> bool:
    """Replace a file whole, if it differs. Return whether it did."""
    if path.exists() and path.read_bytes() == data:
        return False
    durable.write(path, data, mode)
    return True
