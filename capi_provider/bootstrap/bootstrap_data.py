"""Writes the cloud-config that makes a machine part of a Slurm cluster.

It is never a Jinja template, so what users wrote reaches the machine as it stands.
"""

import base64
import dataclasses
import functools
import inspect
import json
import pathlib
import re
import shlex
from collections.abc import Sequence

import yaml

from capi_provider.bootstrap import conf
from sluice import agent
from sluice.agent.bootstrapping import SENTINEL
from sluice.agent.slurm_setup import paths
from sluice.agent.slurm_setup.orders import Order
from sluice.core import pki
from sluice.core.resources.bootstrap import Gpus, Role, SlurmConfigSpec
from sluice.core.resources.controlplane import SlurmControlPlaneSpec
from sluice.core.resources.kinds import Json
from slurm_bridge import archives, installer
from slurm_bridge.protocol import wellknown

_DATA = pathlib.Path(__file__).parent / "data"
_SETUP_MODULES = (
    *(f"sluice.agent.{name}" for name in ("firewalld", "system", "undo_scripts")),
    "sluice.agent.slurm_setup",
    *agent.NEEDS,
)


@dataclasses.dataclass(frozen=True)
class ClusterFacts:
    spec: SlurmControlPlaneSpec
    munge_key: bytes = dataclasses.field(repr=False)
    authority: pki.KeyPair
    # The addresses of the controllers that are serving.
    controllers: Sequence[str]
    state: str
    # Their Slurm's, once one has served.
    version: str | None = None


def render(config: SlurmConfigSpec, cluster: ClusterFacts) -> str:
    mounts = cluster.spec.mounts
    order = _order(config, cluster)
    document: Json = {
        "write_files": [
            _file(wellknown.SETUP_SCRIPT, (_DATA / "slurm-setup.sh").read_text()),
            _file(f"{paths.PROGRAMS}/slurm-setup.pyz", setup_program()),
            _file(f"{paths.PROGRAMS}/python", config.python or ""),
            _file(paths.ORDER, json.dumps(dataclasses.asdict(order))),
            _file(f"{paths.SETTINGS}/munge.key", cluster.munge_key, "0600"),
            _file(f"{paths.SETTINGS}/gres.conf", _gres(config.gpus)),
            *(_controller_files(cluster) if order.is_controller else _node_files()),
            *_units(order),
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


@functools.cache
def setup_program() -> bytes:
    return archives.pack(_SETUP_MODULES, "sluice.agent.slurm_setup.main")


def _order(config: SlurmConfigSpec, cluster: ClusterFacts) -> Order:
    is_controller, computes = config.role is Role.CONTROLLER, config.role is Role.COMPUTE
    return Order(
        role=config.role,
        install=config.install_packages == "IfMissing",
        prefix=config.slurm_prefix,
        config_dir=config.slurm_config_dir,
        confinement=config.confinement if computes else "Never",
        needs_apptainer=computes
        and config.apptainer == "Auto"
        and bool(cluster.spec.pods.accounts),
        mounts=[mount.path for mount in cluster.spec.mounts],
        state=cluster.state if is_controller else paths.LOCAL_STATE,
        controllers=list(cluster.controllers),
        version=cluster.version,
        node=_node(config),
        finds_gpus=computes and config.gpus is None,
        firewall=config.firewall == "Auto",
        networks=config.cluster_networks,
        ports=_ports(cluster.spec, is_controller=is_controller),
    )


def _node(config: SlurmConfigSpec) -> dict[str, str]:
    shape = {
        # A node joins drained, and takes jobs only once the manager knows its Machine.
        "State": "DRAIN",
        "Reason": wellknown.JOINING,
        "CPUs": config.cpus,
        "RealMemory": config.memory_mib,
        "Feature": ",".join(conf.node_features(config)),
        "Gres": config.gpus and config.gpus.gres,
    }
    return {name: str(value) for name, value in shape.items() if value}


def _ports(spec: SlurmControlPlaneSpec, *, is_controller: bool) -> list[str]:
    chosen = {key.lower(): str(value).strip() for key, value in spec.settings.items()}
    # slurmdbd's also without accounting, which can be turned on in place.
    own = [paths.SLURMCTLD_PORT, wellknown.SLURMDBD_PORT]
    daemons = own if is_controller else [chosen.get("slurmdport", paths.SLURMD_PORT)]
    wanted = map(str, [*daemons, chosen.get("srunportrange")])
    return [port for port in wanted if re.fullmatch(r"[0-9]+(-[0-9]+)?", port)]


def _gres(gpus: Gpus | None) -> str:
    if gpus is None:
        return ""
    kind = f" Type={gpus.type}" if gpus.type else ""
    numbers = range(gpus.first_device, gpus.first_device + gpus.count)
    return "".join(f"Name=gpu{kind} File={gpus.device_prefix}{number}\n" for number in numbers)


def _node_files() -> list[Json]:
    scripts = ("confirm-registration.sh", "follow-controllers.sh", "record-accounts.sh")
    return [_file(f"{paths.PROGRAMS}/{name}", (_DATA / name).read_text()) for name in scripts]


def _controller_files(cluster: ClusterFacts) -> list[Json]:
    name = wellknown.SERVER_NAME
    server = pki.issue(cluster.authority, name, serves=[name], lifetime=10 * pki.YEAR)
    return [
        _file(f"{wellknown.TLS_FOLDER}/ca.crt", cluster.authority.certificate),
        _file(f"{wellknown.TLS_FOLDER}/tls.crt", server.certificate),
        _file(f"{wellknown.TLS_FOLDER}/tls.key", server.key, "0600"),
        _file(f"{paths.PROGRAMS}/installer.py", inspect.getsource(installer)),
    ]


def _units(order: Order) -> list[Json]:
    values = {
        "header": f"[Unit]\nRequiresMountsFor={' '.join([order.state, *order.mounts])}\n",
        "commands": paths.COMMANDS,
        "config": paths.SLURM_CONFIG,
        "installer_port": wellknown.INSTALLER_PORT,
        "path": paths.BRIDGE_PATH,
        "programs": paths.PROGRAMS,
        "settings": paths.SETTINGS,
        "state": order.state,
        "tls": wellknown.TLS_FOLDER,
    }
    daemons = ["munge", order.daemon, *(["slurmdbd"] if order.is_controller else [])]
    sources = {f"{name}.service.d/sluice.conf": _DATA / f"drop-ins/{name}.conf" for name in daemons}
    if order.is_controller:
        sources |= {unit.name: unit for unit in sorted(_DATA.glob("sluice-*"))}
    else:
        for name in ("accounts.service", "registration.service"):
            sources[f"sluice-{name}"] = _DATA / name
    return [
        _file(f"{paths.UNITS}/{name}", source.read_text().format(**values))
        for name, source in sources.items()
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
