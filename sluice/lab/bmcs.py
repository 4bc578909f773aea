"""The hosts' BMCs: sushy-tools for Redfish, OpenIPMI's simulator, and Wake-on-LAN."""

import pathlib
import shutil
import sys

import bcrypt

from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json
from sluice.lab import certificates, kubectl, layout, services
from sluice.lab.build import debian

FOLDER = layout.STATE / "bmcs"
_SWITCHBOARD = """
import sys
from sluice.lab.build import libraries
libraries.add_to_path()
from sluice.lab import switchboard
switchboard.main(*sys.argv[1:])
"""
WAKE_PORT = 9
# On the lab's own loopback. ipmi_sim's script asks there to have a host switched.
SWITCH_PORT = 6200
_SCHEMES = ("wol", "ipmi", "redfish")
_BROADCAST = "10.77.0.255"
_FIRST_IPMI_PORT = 6230
_IPMI_CONFIG = """\
name "{name}"
set_working_mc 0x20
startlan 1
  addr {address} {port}
  priv_limit admin
  guid {guid}
endlan
chassis_control "/mnt/chassis-control.sh {switch_port} {name}"
user 2 true "{user}" "{password}" operator 10
"""
_IPMI_COMMANDS = """\
mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_set_guid 0x20 {guid}
mc_enable 0x20
"""


def settings(index: int, kind: str | None = None) -> Json:
    """A Host's spec.power. Every host answers to all three kinds, and has one by turns."""
    kind = kind or _SCHEMES[index % len(_SCHEMES)]
    login = {"credentialsSecretRef": {"name": layout.BMC_SECRET}}
    if kind == "wol":
        return {"address": f"wol://{_BROADCAST}?mac={layout.host_mac(index)}"}
    if kind == "ipmi":
        return {"address": f"ipmi://{layout.ADDRESS}:{_FIRST_IPMI_PORT + index}", **login}
    system = f"{layout.ADDRESS}:{layout.REDFISH_PORT}/redfish/v1/Systems/{layout.host_uuid(index)}"
    return {"address": f"redfish://{system}", "tls": {"ca": certificates.CA.read_text()}, **login}


def secret() -> Json:
    login = dict(zip(("username", "password"), layout.BMC_LOGIN, strict=True))
    type_ = "kubernetes.io/basic-auth"
    return kubectl.manifest(kinds.SECRET, layout.BMC_SECRET, type=type_, stringData=login)


def start(count: int, servers: pathlib.Path, simulator: pathlib.Path) -> None:
    FOLDER.mkdir()
    user, password = layout.BMC_LOGIN
    digest = bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
    (FOLDER / "logins").write_text(f"{user}:{digest}\n")
    files = certificates.issue("redfish", serves=[layout.ADDRESS])
    services.start("power", [sys.executable, "-c", _SWITCHBOARD, str(count), *files])
    pathlib.Path(shutil.copy(layout.DATA / "chassis-control.sh", FOLDER)).chmod(0o755)
    for index in range(count):
        _start_ipmi(index, debian.chroot(servers, {"/mnt": FOLDER, "/media": simulator}))


def _start_ipmi(index: int, chroot: list[str]) -> None:
    name = layout.host_name(index)
    values = {
        "name": name,
        "address": layout.ADDRESS,
        "port": _FIRST_IPMI_PORT + index,
        "switch_port": SWITCH_PORT,
        "guid": layout.host_uuid(index).bytes_le.hex(),
        "user": layout.BMC_LOGIN[0],
        "password": layout.BMC_LOGIN[1],
    }
    (FOLDER / f"{name}.conf").write_text(_IPMI_CONFIG.format(**values))
    (FOLDER / f"{name}.emu").write_text(_IPMI_COMMANDS.format(**values))
    program = ["env", "LD_LIBRARY_PATH=/media/usr/lib/x86_64-linux-gnu", "/media/usr/bin/ipmi_sim"]
    files = ["-c", f"/mnt/{name}.conf", "-f", f"/mnt/{name}.emu", "-s", "/mnt"]
    services.start(f"ipmi-{index}", [*chroot, *program, *files, "--nostdio"])
