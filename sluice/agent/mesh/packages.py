"""Sees to it that the host has WireGuard's programs."""

from __future__ import annotations

import shutil

from sluice.agent import system
from sluice.agent.mesh import network, records
from sluice.agent.mesh.records import Refusal

_UNIT = "sluice-mesh-install.service"
_PATIENCE_SECONDS = 15
_TRIAL = "sluice-wg-trial"
# Neither may remove a package. After apt, Ubuntu's needrestart would restart others' services.
_APT = (
    "export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1; apt-get update -q; "
    "apt-get install -qy --no-remove --no-install-recommends -o DPkg::Lock::Timeout=300"
)
_DNF = "dnf install -y --setopt=obsoletes=False --setopt=install_weak_deps=False"


def require(*, install: bool) -> None:
    # dpkg puts a program in place before it has finished, and the bootstrap needs its lock.
    if not _installing():
        if (wanted := _missing()) and install and not records.INSTALL_LOG.exists():
            _install(wanted)
        elif wanted and not install:
            remedy = "Install that, or set the Site's spec.wireguard.installPackages to IfMissing."
            raise Refusal("ToolsMissing", f"The host lacks {', '.join(wanted)}. {remedy}")
    if _installing():
        raise Refusal("Installing", "WireGuard's programs are being installed.")
    log = records.INSTALL_LOG
    ending = " | ".join(log.read_text(errors="replace").splitlines()[-2:]) if log.exists() else ""
    log.unlink(missing_ok=True)
    if wanted := _missing():
        raise Refusal(
            "ToolsMissing",
            f"Could not install {', '.join(wanted)}. Add that to the host's image, or give the "
            f"host a repository that has it. The output ends: {ending[-300:]}",
        )


def _missing() -> list[str]:
    iproute = "iproute2" if shutil.which("apt-get") else "iproute"
    wanted = [
        name for p, name in (("ip", iproute), ("wg", "wireguard-tools")) if not shutil.which(p)
    ]
    if not (shutil.which("wireguard-go") or network.has_device() or _kernel_has_it()):
        wanted.append("wireguard-go")
    return wanted


def _kernel_has_it() -> bool:
    network.remove_device(_TRIAL)
    found = network.add_kernel_device(_TRIAL)
    network.remove_device(_TRIAL)
    return found


def _installing() -> bool:
    return system.unit_states([_UNIT])[_UNIT]["active"]


def _install(wanted: list[str]) -> None:
    """In a unit, which goes on after this program has answered."""
    get = _APT if shutil.which("apt-get") else _DNF
    log = f"--property=StandardOutput=file:{records.INSTALL_LOG}"
    options = (f"--unit={_UNIT}", "--collect", "--wait", "--quiet", log)
    script = " ".join([get, *wanted])
    system.run("systemd-run", *options, "sh", "-c", script, timeout=_PATIENCE_SECONDS)
