"""Writes slurm.conf. What a user typed becomes one key or one value, and never syntax."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from capi_provider.slurm import paths
from sluice.errors import SluiceError
from sluice.resources.controlplane import Partition, SlurmControlPlaneSpec

_KEY = re.compile(r"[A-Za-z][A-Za-z0-9]*")
_UNQUOTABLE = re.compile(r'["\\]|[^ -~]')
_PLAIN = re.compile(r"[-\w.,:/=+%@]+")

_DEFAULTS = {
    "SelectTypeParameters": "CR_Core_Memory",
    # Without it, a job that asks for no memory takes the whole node's.
    "DefMemPerCPU": "1024",
    "MaxNodeCount": "1024",
    # Slurm before 23.11 cannot forward messages through dynamic nodes.
    "TreeWidth": "65533",
    # 2 would also bring back a node that an admin has set down.
    "ReturnToService": "1",
}
# Lists to which the user's items are added.
_REQUIRED_ITEMS = {"SlurmctldParameters": "enable_configless", "DebugFlags": "NO_CONF_HASH"}
_INSTEAD = {
    "partitionname": "use spec.partitions",
    "nodeset": "use spec.partitions",
    "nodes": "use the partition's `feature`",
    "default": "use the partition's `default`",
    "nodename": "nodes come from MachineDeployments",
    "include": "put the settings themselves here",
    "controlmachine": "controllers come from spec.replicas",
    "slurmctldhost": "controllers come from spec.replicas",
}
_OWNED = "Sluice sets it"
_HOST_SETTINGS = {"proctracktype", "taskplugin"}


class InvalidSetting(SluiceError):
    pass


@dataclasses.dataclass(frozen=True)
class Controller:
    name: str
    address: str


def render(
    cluster: str, spec: SlurmControlPlaneSpec, controllers: Sequence[Controller]
) -> dict[str, str]:
    """The configuration files, by name."""
    fixed = {
        "ClusterName": cluster_name(cluster),
        "SlurmUser": "slurm",
        "AuthType": "auth/munge",
        "SelectType": "select/cons_tres",
        "SlurmctldPort": str(paths.SLURMCTLD_PORT),
        "StateSaveLocation": f"{paths.LOCAL_STATE}/slurmctld",
        "SlurmdSpoolDir": paths.SLURMD_SPOOL,
    }
    chosen = _checked(spec.settings, "spec.settings", fixed)
    lines = [
        "# Written by Sluice from the SlurmControlPlane. Change that, not this file.",
        *(f"SlurmctldHost={item.name}({item.address})" for item in controllers),
        *_pairs(fixed | _with_defaults(chosen)),
    ]
    # Each machine's bootstrap wrote what that machine can confine jobs with.
    if not _HOST_SETTINGS & set(map(str.lower, chosen)):
        lines.append(f"Include {paths.SETTINGS}/confinement.conf")
    lines += _partitions(spec.partitions or [Partition(name="batch")])
    return {
        "slurm.conf": "".join(f"{line}\n" for line in lines),
        "cgroup.conf": f"Include {paths.SETTINGS}/cgroup.conf\n",
    }


def cluster_name(name: str) -> str:
    """The name also becomes part of the accounting database's table names."""
    return re.sub(r"[^a-z0-9]", "_", name)[:40]


def _with_defaults(chosen: dict[str, str]) -> dict[str, str]:
    spelling = {key.lower(): key for key in chosen}
    if "defmempernode" in spelling or "defmempergpu" in spelling:
        spelling["defmempercpu"] = ""
    settings = {k: v for k, v in _DEFAULTS.items() if k.lower() not in spelling} | chosen
    for key, item in _REQUIRED_ITEMS.items():
        added = settings.pop(spelling.get(key.lower(), key), None)
        settings[key] = f"{item},{added}" if added else item
    return settings


def _partitions(partitions: Sequence[Partition]) -> list[str]:
    defaults = [item.name for item in partitions if item.default] or [partitions[0].name]
    if len(defaults) > 1:
        raise InvalidSetting(f"Partitions {' and '.join(defaults)} are both default. Choose one.")
    features = sorted({item.feature for item in partitions if item.feature})
    lines = [f"NodeSet=with_{feature} Feature={feature}" for feature in features]
    for item in partitions:
        if item.name.upper() == "DEFAULT":
            raise InvalidSetting("Slurm reserves the partition name DEFAULT. Choose another.")
        fixed = {
            "PartitionName": item.name,
            "Nodes": f"with_{item.feature}" if item.feature else "ALL",
            "Default": "YES" if item.name in defaults else "NO",
        }
        settings = _checked(item.settings, f"the settings of partition {item.name}", fixed)
        lines.append(" ".join(_pairs(fixed | settings)))
    return lines


def _checked(
    settings: Mapping[str, int | str], where: str, fixed: Mapping[str, str]
) -> dict[str, str]:
    owned = {key.lower(): _OWNED for key in fixed} | _INSTEAD
    checked: dict[str, str] = {}
    for key, raw in sorted(settings.items()):
        value = str(raw).strip()
        if not _KEY.fullmatch(key):
            cause = "is not a setting's name; use letters and digits"
        elif key.lower() in owned:
            cause = f"cannot be set: {owned[key.lower()]}"
        elif key.lower() in map(str.lower, checked):
            cause = "is given twice, in different letter case; keep one"
        elif not value or _UNQUOTABLE.search(value):
            cause = "needs a value of one line of ASCII, without quotes or backslashes"
        else:
            checked[key] = value
            continue
        raise InvalidSetting(f"In {where}, {key[:80]!r} {cause}.")
    return checked


def _pairs(settings: Mapping[str, str]) -> list[str]:
    return [f"{key}={_quoted(value)}" for key, value in settings.items()]


def _quoted(value: str) -> str:
    return value if _PLAIN.fullmatch(value) else '"{}"'.format(value.replace("#", "\\#"))
