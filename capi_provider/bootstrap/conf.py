"""Writes slurm.conf. What a user typed becomes one key or one value, and never syntax."""

import dataclasses
import pathlib
import re
from collections.abc import Mapping, Sequence

from sluice.agent.slurm_setup import paths
from sluice.core.errors import SluiceError
from sluice.core.resources.bootstrap import Role, SlurmConfigSpec
from sluice.core.resources.controlplane import ExternalDatabase, Partition, SlurmControlPlaneSpec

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
    # With every weight at 0, all jobs have the lowest priority, and --nice cannot lower it. This
    # adds the same to each, and more than a pod's --nice takes away.
    "PriorityWeightPartition": "20000",
}
# Slurm ends the jobs of a node that is silent for this long, as those behind a cut link are.
_DEFAULTS_ACROSS_SITES = _DEFAULTS | {"SlurmdTimeout": "3600"}
_JOB_SUBMIT = pathlib.Path(__file__).parent / "data/job_submit.lua"
# Lists to which the user's items are added.
_REQUIRED_ITEMS = {
    "SlurmctldParameters": "enable_configless",
    "DebugFlags": "NO_CONF_HASH",
    "GresTypes": "gpu",
    # Or each change of the configuration would open a partition that an admin has closed.
    "ReconfigFlags": "KeepPartState",
}
_INSTEAD = {
    "partitionname": "use spec.partitions",
    "nodeset": "use spec.partitions",
    "nodes": "use the partition's `feature`",
    "default": "use the partition's `default`",
    "nodename": "nodes come from MachineDeployments",
    "include": "put the settings themselves here",
    "controlmachine": "controllers come from spec.replicas",
    "slurmctldhost": "controllers come from spec.replicas",
    # Slurm would run its program by a node's name, and that host may be Kubernetes' by then.
    **dict.fromkeys(
        ("suspendprogram", "resumeprogram", "suspendtime", "powerdownonidle"),
        "Slurm's power saving could switch off a host that Kubernetes holds; use a Host's "
        "spec.power",
    ),
}
_COMPUTE = "compute"
_ONE_PARTITION = (Partition(name="batch"),)
_OWNED = "Sluice sets it"
_HOST_SETTINGS = {"proctracktype", "taskplugin"}


class InvalidSetting(SluiceError):
    pass


@dataclasses.dataclass(frozen=True)
class Controller:
    name: str
    address: str


@dataclasses.dataclass(frozen=True)
class Site:
    """What the configuration needs besides the spec."""

    cluster: str
    state: str
    controllers: Sequence[Controller]
    database_login: Mapping[str, bytes] = dataclasses.field(default_factory=dict, repr=False)
    # Whether the namespace has Site objects.
    spans_sites: bool = False
    # The Machines whose bootstrap wrote no settings for X11 forwarding.
    without_x11: Sequence[str] = ()


def render(spec: SlurmControlPlaneSpec, site: Site) -> dict[str, str]:
    """The configuration files, by name."""
    scripts = {"prolog": spec.prolog, "epilog": spec.epilog}
    files = {name: _script(text) for name, text in scripts.items() if text}
    fixed = {
        "ClusterName": cluster_name(site.cluster),
        "SlurmUser": "slurm",
        "AuthType": "auth/munge",
        "SelectType": "select/cons_tres",
        "SlurmctldPort": str(paths.SLURMCTLD_PORT),
        "StateSaveLocation": f"{site.state}/slurmctld",
        "SlurmdSpoolDir": paths.SLURMD_SPOOL,
        # Named without a path, so that Slurm sends them to the nodes.
        **{name.title(): name for name in files},
    }
    required = dict(_REQUIRED_ITEMS)
    if spec.accounting:
        fixed["AccountingStorageType"] = "accounting_storage/slurmdbd"
        hosts = ("AccountingStorageHost", "AccountingStorageBackupHost")
        fixed |= {key: item.address for key, item in zip(hosts, site.controllers, strict=False)}
        required["AccountingStorageTRES"] = "gres/gpu"
        files["slurmdbd.conf"] = _slurmdbd(spec.accounting.external_database, site)
    chosen = _checked(spec.settings, "spec.settings", fixed)
    plugins = (value for key, value in chosen.items() if key.lower() == "jobsubmitplugins")
    # Slurm runs one Lua script, and an admin's own stays.
    if site.spans_sites and "lua" not in next(plugins, ""):
        required["JobSubmitPlugins"] = "lua"
        files[_JOB_SUBMIT.name] = _JOB_SUBMIT.read_text()
    defaults = _DEFAULTS_ACROSS_SITES if site.spans_sites else _DEFAULTS
    # Cleaning learns from the system's log which accounts ran jobs, and these would silence it.
    if {"slurmdlogfile", "slurmddebug"} & set(map(str.lower, chosen)):
        defaults = defaults | {"SlurmdSyslogDebug": "info"}
    lines = [
        "# Written by Sluice from the SlurmControlPlane. Change that, not this file.",
        *(f"SlurmctldHost={item.name}({item.address})" for item in site.controllers),
        *_pairs(fixed | _with_defaults(chosen, defaults, required)),
    ]
    # Each machine's bootstrap wrote the parts that depend on the machine.
    if not _HOST_SETTINGS & set(map(str.lower, chosen)):
        x11 = any(k.lower() == "prologflags" and "x11" in v.lower() for k, v in chosen.items())
        if x11 and site.without_x11:
            raise InvalidSetting(
                f"PrologFlags=X11 would stop Slurm on {len(site.without_x11)} Machines, such as "
                f"{site.without_x11[0]}, which were set up without it. Replace them first."
            )
        lines.append(f"Include {paths.SETTINGS}/confinement{'-x11' if x11 else ''}.conf")
    lines += _partitions(spec.partitions or _ONE_PARTITION)
    local = {name: f"Include {paths.SETTINGS}/{name}\n" for name in ("cgroup.conf", "gres.conf")}
    return {"slurm.conf": _text(lines), **local, **files}


def node_features(config: SlurmConfigSpec) -> list[str]:
    """A login node runs slurmd only to be sent the configuration, so it is in no partition."""
    if config.role is not Role.COMPUTE:
        return []
    return list(dict.fromkeys([_COMPUTE, *config.features]))


def partitions_with(features: Sequence[str], partitions: Sequence[Partition]) -> list[str]:
    """The partitions that a node with these features is in."""
    return [p.name for p in partitions or _ONE_PARTITION if (p.feature or _COMPUTE) in features]


def cluster_name(name: str) -> str:
    """The name also becomes part of the accounting database's table names."""
    return re.sub(r"[^a-z0-9]", "_", name)[:40]


def _slurmdbd(database: ExternalDatabase | None, site: Site) -> str:
    settings = {
        "AuthType": "auth/munge",
        "SlurmUser": "slurm",
        "PidFile": "/run/slurmdbd/slurmdbd.pid",
        "StorageType": "accounting_storage/mysql",
        "StorageUser": "slurm",
    }
    hosts = zip(("DbdHost", "DbdBackupHost"), site.controllers, strict=False)
    settings |= {key: item.name for key, item in hosts}
    if database:
        secret = database.credentials_secret_ref.name
        login = {k: v.decode("utf-8-sig", "replace") for k, v in site.database_login.items()}
        if not {"username", "password"} <= login.keys():
            raise InvalidSetting(f"There is no Secret {secret} with `username` and `password`.")
        named = {"StorageUser": login["username"], "StoragePass": login["password"]}
        settings |= _checked(named, f"Secret {secret}", {})
        settings |= {"StorageHost": database.host, "StoragePort": str(database.port)}
        settings["StorageLoc"] = database.name
    return _text(_pairs(settings))


def _script(text: str) -> str:
    text = text.lstrip("\ufeff").replace("\r\n", "\n").lstrip()
    return text if text.startswith("#!") else f"#!/bin/sh\n{text}"


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _with_defaults(
    chosen: dict[str, str], defaults: dict[str, str], required: dict[str, str]
) -> dict[str, str]:
    spelling = {key.lower(): key for key in chosen}
    if "defmempernode" in spelling or "defmempergpu" in spelling:
        spelling["defmempercpu"] = ""
    settings = {k: v for k, v in defaults.items() if k.lower() not in spelling} | chosen
    for key, item in required.items():
        added = settings.pop(spelling.get(key.lower(), key), None)
        settings[key] = f"{item},{added}" if added else item
    return settings


def _partitions(partitions: Sequence[Partition]) -> list[str]:
    defaults = [item.name for item in partitions if item.default] or [partitions[0].name]
    if len(defaults) > 1:
        raise InvalidSetting(f"Partitions {' and '.join(defaults)} are both default. Choose one.")
    features = sorted({item.feature or _COMPUTE for item in partitions})
    lines = [f"NodeSet=with_{feature} Feature={feature}" for feature in features]
    for item in partitions:
        if item.name.upper() == "DEFAULT":
            raise InvalidSetting("Slurm reserves the partition name DEFAULT. Choose another.")
        fixed = {
            "PartitionName": item.name,
            "Nodes": f"with_{item.feature or _COMPUTE}",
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
