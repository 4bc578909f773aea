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
from capi_provider.slurm import conf, paths
from sluice import pki
from sluice.resources.bootstrap import Gpus, Role, SlurmConfigSpec
from sluice.resources.controlplane import SlurmControlPlaneSpec
from sluice.resources.kinds import Json
from slurm_bridge import installer, wellknown

_DATA = pathlib.Path(__file__).parent / "data"
_FOLLOW = f"{paths.PROGRAMS}/follow-controllers.sh"
_UNITS = "/etc/systemd/system"
_SLURMDBD_UNIT = """\
[Service]
Environment=MYSQL_UNIX_PORT=/run/sluice-mariadb/socket
RuntimeDirectory=slurmdbd
"""


@dataclasses.dataclass(frozen=True)
class ClusterFacts:
    spec: SlurmControlPlaneSpec
    munge_key: bytes = dataclasses.field(repr=False)
    authority: pki.KeyPair
    # The addresses of the controllers that are serving.
    controllers: Sequence[str]
    state: str


def render(config: SlurmConfigSpec, cluster: ClusterFacts) -> str:
    mounts = cluster.spec.mounts
    points = [mount.path for mount in mounts]
    is_controller = config.role is Role.CONTROLLER
    state = cluster.state if is_controller else paths.LOCAL_STATE
    header = f"[Unit]\nRequiresMountsFor={' '.join([state, *points])}\n"
    setup = {
        "install": config.install_packages,
        "confinement": config.confinement if config.role is Role.COMPUTE else "Never",
        "state": state,
        "mounts": " ".join(points),
    }
    document: Json = {
        "write_files": [
            _file(wellknown.SETUP_SCRIPT, (_DATA / "slurm-setup.sh").read_text()),
            _file(
                f"{paths.SETTINGS}/setup.env",
                "".join(f"{name}={shlex.quote(value)}\n" for name, value in setup.items()),
            ),
            _file(f"{paths.SETTINGS}/munge.key", cluster.munge_key, "0600"),
            _file(f"{paths.SETTINGS}/gres.conf", _gres(config.gpus)),
            *(
                _controller_files(cluster, header)
                if is_controller
                else _node_files(config, cluster, header)
            ),
            *(_file(item.path, item.content, item.permissions) for item in config.files),
        ],
        "runcmd": [
            *_commands("preCommands", config.pre_commands),
            f"sh {wellknown.SETUP_SCRIPT} {config.role} || exit",
            *_commands("postCommands", config.post_commands),
            f"mkdir -p {SENTINEL.parent} && echo success >{SENTINEL}",
        ],
    }
    if mounts:
        # nofail: a file server that is down must not keep the machine from booting.
        document["mounts"] = [
            [m.source, m.path, m.type, f"{m.options},nofail", "0", "0"] for m in mounts
        ]
    text = yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, width=1 << 30)
    return f"#cloud-config\n{text}"


def _gres(gpus: Gpus | None) -> str:
    if gpus is None:
        return ""
    kind = f" Type={gpus.type}" if gpus.type else ""
    numbers = range(gpus.first_device, gpus.first_device + gpus.count)
    return "".join(f"Name=gpu{kind} File={gpus.device_prefix}{number}\n" for number in numbers)


def _node_files(config: SlurmConfigSpec, cluster: ClusterFacts, header: str) -> list[Json]:
    # A node joins drained, and takes jobs only once the manager knows its Machine.
    node = {"State": "DRAIN", "Reason": wellknown.JOINING}
    shape = {
        "CPUs": config.cpus,
        "RealMemory": config.memory_mib,
        "Feature": ",".join(conf.node_features(config)),
        "Gres": config.gpus and config.gpus.gres,
    }
    node |= {name: str(value) for name, value in shape.items() if value}
    line = " ".join(f"{name}={value}" for name, value in node.items())
    servers = ",".join(f"[{item}]" if ":" in item else item for item in cluster.controllers)
    environment = f"{paths.SETTINGS}/slurmd.env"
    # Older packages refuse to start slurmd without a local slurm.conf.
    unit = f"{header}ConditionPathExists=\n[Service]\nEnvironmentFile={environment}\n"
    unit += f"ExecStartPre=/bin/sh {_FOLLOW}\n"
    return [
        _file(_FOLLOW, (_DATA / "follow-controllers.sh").read_text()),
        _file(environment, f"SLURMD_OPTIONS=\"-Z --conf-server {servers} --conf '{line}'\"\n"),
        _file(f"{_UNITS}/slurmd.service.d/sluice.conf", unit),
    ]


def _controller_files(cluster: ClusterFacts, header: str) -> list[Json]:
    name = wellknown.SERVER_NAME
    server = pki.issue(cluster.authority, name, serves=[name], lifetime=10 * pki.YEAR)
    values = {
        "header": header,
        "programs": paths.PROGRAMS,
        "state": cluster.state,
        "tls": wellknown.TLS_FOLDER,
        "installer_port": wellknown.INSTALLER_PORT,
    }
    units = sorted(_DATA.glob("sluice-*"))
    return [
        _file(f"{wellknown.TLS_FOLDER}/ca.crt", cluster.authority.certificate),
        _file(f"{wellknown.TLS_FOLDER}/tls.crt", server.certificate),
        _file(f"{wellknown.TLS_FOLDER}/tls.key", server.key, "0600"),
        _file(f"{paths.PROGRAMS}/installer.py", inspect.getsource(installer)),
        _file(f"{_UNITS}/slurmctld.service.d/sluice.conf", f"{header}After=slurmdbd.service\n"),
        _file(f"{_UNITS}/slurmdbd.service.d/sluice.conf", _SLURMDBD_UNIT),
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
