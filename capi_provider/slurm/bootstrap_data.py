"""Writes the cloud-config that makes a machine part of a Slurm cluster.

It is never a Jinja template, so what users wrote reaches the machine as it stands.
"""

import base64
import dataclasses
import inspect
import pathlib
import shlex
from collections.abc import Sequence

import yaml

from capi_provider.agent.bootstrapping import SENTINEL
from capi_provider.slurm import paths
from sluice import pki
from sluice.resources.bootstrap import Role, SlurmConfigSpec
from sluice.resources.controlplane import SlurmControlPlaneSpec
from sluice.resources.kinds import Json
from slurm_bridge import installer, wellknown

_DATA = pathlib.Path(__file__).parent / "data"
_SETUP = f"{paths.PROGRAMS}/slurm-setup.sh"
_UNITS = "/etc/systemd/system"


@dataclasses.dataclass(frozen=True)
class ClusterFacts:
    spec: SlurmControlPlaneSpec
    munge_key: bytes = dataclasses.field(repr=False)
    authority: pki.KeyPair
    # The addresses of the controllers that are serving.
    controllers: Sequence[str]


def render(config: SlurmConfigSpec, cluster: ClusterFacts) -> str:
    mounts = cluster.spec.mounts
    points = [mount.path for mount in mounts]
    own = _controller_files if config.role is Role.CONTROLLER else _compute_files
    document: Json = {
        "write_files": [
            _file(_SETUP, (_DATA / "slurm-setup.sh").read_text()),
            _file(f"{paths.SETTINGS}/munge.key", cluster.munge_key, "0600"),
            *own(config, cluster, f"[Unit]\nRequiresMountsFor={' '.join(points)}\n"),
            *(_file(item.path, item.content, item.permissions) for item in config.files),
        ],
        "runcmd": [
            *_commands("preCommands", config.pre_commands),
            f"{shlex.join(['sh', _SETUP, config.role, config.install_packages, *points])} || exit",
            *_commands("postCommands", config.post_commands),
            f"mkdir -p {SENTINEL.parent} && echo success >{SENTINEL}",
        ],
    }
    if mounts:
        # nofail: a file server that is down must not keep the machine from booting.
        document["mounts"] = [
            [m.source, m.path, m.type, f"{m.options},nofail", "0", "0"] for m in mounts
        ]
    return "#cloud-config\n" + yaml.safe_dump(document, sort_keys=False, width=1 << 30)


def _compute_files(config: SlurmConfigSpec, cluster: ClusterFacts, header: str) -> list[Json]:
    # A node joins drained, and takes jobs only once the manager knows its Machine.
    node = {"State": "DRAIN", "Reason": wellknown.JOINING}
    shape = {"CPUs": config.cpus, "RealMemory": config.memory_mib}
    node |= {name: str(value) for name, value in shape.items() if value}
    if config.features:
        node["Feature"] = ",".join(config.features)
    line = " ".join(f"{name}={value}" for name, value in node.items())
    servers = ",".join(f"[{item}]" if ":" in item else item for item in cluster.controllers)
    environment = f"{paths.SETTINGS}/slurmd.env"
    # Older packages refuse to start slurmd without a local slurm.conf.
    unit = f"{header}ConditionPathExists=\n[Service]\nEnvironmentFile={environment}\n"
    return [
        _file(environment, f"SLURMD_OPTIONS=\"-Z --conf-server {servers} --conf '{line}'\"\n"),
        _file(f"{_UNITS}/slurmd.service.d/sluice.conf", unit),
    ]


def _controller_files(config: SlurmConfigSpec, cluster: ClusterFacts, header: str) -> list[Json]:
    name = wellknown.SERVER_NAME
    server = pki.issue(cluster.authority, name, serves=[name], lifetime=10 * pki.YEAR)
    values = {
        "header": header,
        "programs": paths.PROGRAMS,
        "state": paths.LOCAL_STATE,
        "tls": wellknown.TLS_FOLDER,
        "installer_port": wellknown.INSTALLER_PORT,
    }
    units = sorted(_DATA.glob("sluice-bridge*"))
    return [
        _file(f"{wellknown.TLS_FOLDER}/ca.crt", cluster.authority.certificate),
        _file(f"{wellknown.TLS_FOLDER}/tls.crt", server.certificate),
        _file(f"{wellknown.TLS_FOLDER}/tls.key", server.key, "0600"),
        _file(f"{paths.PROGRAMS}/installer.py", inspect.getsource(installer)),
        _file(f"{_UNITS}/slurmctld.service.d/sluice.conf", header),
        *(_file(f"{_UNITS}/{unit.name}", unit.read_text().format(**values)) for unit in units),
    ]


def _commands(field: str, commands: Sequence[str]) -> list[str]:
    """Each in a shell of its own, so that none can change or cut short the lines after it."""
    lines = []
    for index, command in enumerate(commands):
        complaint = f'echo "{field}[{index}] ended with exit status $status" >&2'
        script = shlex.quote(command.replace("\r\n", "\n"))
        # By eval, not `sh -c`: a command may hold a secret, and arguments are public.
        lines.append(f"(set -e; eval {script}); status=$?")
        lines.append(f'[ "$status" = 0 ] || {{ {complaint}; exit "$status"; }}')
    return lines


def _file(path: str, content: str | bytes, permissions: str = "0644") -> Json:
    entry = {"path": path, "permissions": permissions}
    if isinstance(content, str):
        return entry | {"content": content}
    return entry | {"encoding": "b64", "content": base64.b64encode(content).decode()}
