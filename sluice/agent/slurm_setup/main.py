"""Checks that the machine can join, and only then changes it."""

from __future__ import annotations

import json
import os
import pathlib
import shutil
import sys

from sluice.agent.slurm_setup import (
    accounting,
    accounts,
    firewalls,
    folders,
    gpus,
    installations,
    links,
    nodes,
    orders,
    packages,
    paths,
    releases,
    undoing,
    units,
)
from sluice.agent.slurm_setup.installations import Installation
from sluice.agent.slurm_setup.orders import COMPUTE, Order, Refusal

_SETTINGS = pathlib.Path(paths.SETTINGS)
_CONFIG = pathlib.Path(paths.SLURM_CONFIG)
_MUNGE_KEY = pathlib.Path("/etc/munge/munge.key")
_PACKAGED = Installation(pathlib.Path("/usr"))


def main() -> None:
    """The argument is the machine's role, or on a controller later Accounting or Database."""
    os.umask(0o022)
    os.environ.update(PATH=f"{os.environ.get('PATH') or '/bin'}:{paths.SYSTEM_PATH}", LC_ALL="C")
    order = Order(**json.loads(pathlib.Path(paths.ORDER).read_text()))
    try:
        if sys.argv[1] in ("Accounting", "Database"):
            add_accounting(order, own_database=sys.argv[1] == "Database")
        else:
            join(order)
    except (Refusal, OSError) as error:
        sys.exit(str(error))


def join(order: Order) -> None:
    folders.mount(order)
    slurm = installations.find(order) or _PACKAGED
    missing = check(slurm, order)
    packages.install(missing)
    if order.role == COMPUTE and order.install and not shutil.which("apptainer"):
        _try_to_install_apptainer(order)
    accounts.create()
    release = slurm.release()
    pathlib.Path(paths.LOCAL_STATE).mkdir(parents=True, exist_ok=True)
    for name, text in nodes.confinement_files(order, release).items():
        (_SETTINGS / name).write_text(text)
    if order.is_controller:
        folders.make_state(order)
    else:
        _offer_gpus(slurm, order)
        (_SETTINGS / "slurmd.env").write_text(f'SLURMD_OPTIONS="{nodes.slurmd_options(order)}"\n')
    links.make(slurm)
    clear_configuration(slurm.config_dir(order), order)
    units.provide(slurm.required(order.daemon), release)
    firewalls.open_ports(order)
    _install_munge_key()
    # The bridge starts slurmctld, once the manager has sent it slurm.conf.
    first = "sluice-bridge-installer.socket" if order.is_controller else "slurmd"
    later = ["slurmctld", "sluice-bridge"] if order.is_controller else []
    units.enable("munge", first, *later)
    units.start("munge")
    units.start(first)


def check(slurm: Installation, order: Order) -> list[str]:
    """Change nothing but the lists of packages. Return the programs to install."""
    missing = _missing(slurm, "sbatch", order.daemon)
    if slurm.program(order.daemon):
        releases.check(slurm.release(), order)
    for path in (_MUNGE_KEY.parent, _MUNGE_KEY):
        folders.require_local(path)
    for folder in _folders_to_change(slurm.config_dir(order), order):
        folders.require_local(folder)
    accounts.check()
    if order.is_controller:
        folders.check_state(order)
    units.require_unmasked("munge", order.daemon)
    firewalls.check(order)
    missing += [] if shutil.which("munged") else ["munged"]
    if order.needs_apptainer:
        nodes.check_user_namespaces()
        missing += [] if shutil.which("apptainer") else ["apptainer"]
    if coming := packages.check(missing, order):
        releases.check(coming, order)
    return missing


def add_accounting(order: Order, *, own_database: bool) -> None:
    slurm = Installation(pathlib.Path(paths.SLURM_PREFIX).readlink())
    missing = _missing(slurm, "slurmdbd")
    if own_database and not shutil.which("mariadb-install-db"):
        missing.append("mariadb-install-db")
    # To see whether another's database has anything to back up.
    if not own_database and not any(map(shutil.which, ("mariadb", "mysql"))):
        missing.append("mariadb")
    packages.check(missing, order)
    packages.install(missing)
    units.provide(slurm.required("slurmdbd"), slurm.release())
    if own_database:
        accounting.use_own_database(order)
    else:
        accounting.use_external_database()


def clear_configuration(own: pathlib.Path, order: Order) -> None:
    """Slurm's commands prefer a slurm.conf in their own folder to that of the cluster."""
    for folder in _folders_to_change(own, order):
        if order.is_controller and folder != _CONFIG:
            undoing.vacate(folder / "slurm.conf", str(_CONFIG / "slurm.conf"))
            (folder / "slurm.conf").symlink_to(_CONFIG / "slurm.conf")
        else:
            undoing.vacate(folder / "slurm.conf")


def _folders_to_change(own: pathlib.Path, order: Order) -> list[pathlib.Path]:
    if not order.is_controller:
        return [own] if (own / "slurm.conf").exists() else []
    return [_CONFIG] if own.resolve() == _CONFIG.resolve() else [_CONFIG, own]


def _offer_gpus(slurm: Installation, order: Order) -> None:
    file = _SETTINGS / "gres.conf"
    # The template's own files or commands may have filled it.
    if not order.finds_gpus or file.read_text():
        return
    if found := gpus.find(confined=nodes.confines(order)):
        # With a count of its own, the node no longer has the machine's sockets.
        shape = "" if "CPUs" in order.node else orders.run(str(slurm.required("slurmd")), "-C")
        file.write_text(gpus.configuration(found, shape))
        order.node["Gres"] = gpus.gres(gpu.type for gpu in found)


def _missing(slurm: Installation, *programs: str) -> list[str]:
    """A package would be of another release than a site's own build."""
    if not slurm.is_packaged:
        for name in programs:
            slurm.required(name)
    return [name for name in programs if not slurm.program(name)]


def _try_to_install_apptainer(order: Order) -> None:
    try:
        packages.check(["apptainer"], order)
        packages.install(["apptainer"])
    except Refusal:
        print("Apptainer could not be installed: this node runs jobs, but no containers.")


def _install_munge_key() -> None:
    delivered = _SETTINGS / "munge.key"
    _MUNGE_KEY.unlink(missing_ok=True)
    _MUNGE_KEY.touch(mode=0o400)
    _MUNGE_KEY.write_bytes(delivered.read_bytes())
    accounts.give(_MUNGE_KEY, "munge")
    delivered.unlink()
