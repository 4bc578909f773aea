"""Furnishes the workstation, and runs a command on it."""

import os
import pathlib
import shlex
import shutil
import sys
import sysconfig
from typing import NoReturn

import yaml

from sluice.core import local_lab
from sluice.core.errors import SluiceError
from sluice.lab import commands, lab, layout, network, registry, services
from sluice.lab.build import cluster_images, oci, programs
from sluice.lab.workstation import docker, places, podman

_ENGINE = places.FOLDER / "engine"


def run(command: list[str], *, with_docker: bool) -> NoReturn:
    engine = "docker" if with_docker else "podman"
    if with_docker and not shutil.which("docker"):
        raise SluiceError("--docker needs Docker. Without it, the lab installs Podman for itself.")
    lab.up(bare=True)
    if not _ENGINE.exists():
        _furnish(engine)
    if _ENGINE.read_text() != engine:
        raise SluiceError(f"The lab is up with {_ENGINE.read_text()}. Run `sluice lab down` first.")
    argv = [*network.enter(), *(command or ["bash", "--norc"])]
    os.execvpe(argv[0], argv, _environment(engine))


def _environment(engine: str) -> dict[str, str]:
    path = [str(places.BIN), sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    kept = {name: os.environ[name] for name in ("TERM", "LANG", "COLUMNS") if name in os.environ}
    return kept | {
        "PATH": os.pathsep.join(path),
        "HOME": str(places.HOME),
        "KUBECONFIG": str(places.HOME / ".kube/config"),
        "PS1": "workstation$ ",
        "KIND_EXPERIMENTAL_PROVIDER": engine,
        "CLUSTERCTL_DISABLE_VERSIONCHECK": "true",
        local_lab.VARIABLE: local_lab.WORD,
    }


def _furnish(engine: str) -> None:
    images = cluster_images.images()
    services.remove(places.HOLDER)
    shutil.rmtree(places.FOLDER, ignore_errors=True)
    for folder in (places.REAL, places.BIN, places.HOME / ".ssh", places.HOME / ".kube"):
        folder.mkdir(parents=True)
    shutil.copy(layout.SSH_KEY, places.HOME / ".ssh/pool")
    shutil.copy(layout.STATE / "ssh-key-lab2", places.HOME / ".ssh/lab2")
    (places.BIN / "kubectl").symlink_to(programs.kubernetes() / "kubectl")
    (places.BIN / "helm").symlink_to(programs.helm())
    _adapt("kind", programs.kind() / "bin/kind")
    _adapt("clusterctl", programs.cluster_api() / "bin/clusterctl")
    services.start(places.HOLDER, ["unshare", "--mount", "sleep", "infinity"], namespace=None)
    with commands.step("Filling the registry with the control plane's images"):
        for tag in oci.tags(images):
            registry.push(images, tag)
    if engine == "docker":
        _adapt("docker", pathlib.Path(shutil.which("docker") or ""))
        docker.install()
    else:
        for name in ("docker", "podman"):
            _adapt(name, programs.kind() / "bin/podman")
        podman.install()
        places.CLUSTERCTL_CONFIG.write_text(_providers(cluster_images.repository()))
    _ENGINE.write_text(engine)


def _adapt(name: str, real: pathlib.Path) -> None:
    (places.REAL / name).symlink_to(real)
    adapter = shlex.join([sys.executable, "-P", "-m", f"{__package__}.adapting", name])
    (places.BIN / name).write_text(f'#!/bin/sh\nexec {adapter} "$@"\n')
    (places.BIN / name).chmod(0o755)


def _providers(repository: pathlib.Path) -> str:
    providers = [
        {
            "name": folder.removeprefix(f"{word}-"),
            "type": type_,
            "url": str(repository / folder / "latest" / f"{word}-components.yaml"),
        }
        for folder, (type_, word, _) in cluster_images.PROVIDERS.items()
    ]
    version = cluster_images.CERT_MANAGER_VERSION
    url = str(repository / "cert-manager" / version / "cert-manager.yaml")
    return yaml.safe_dump(
        {"providers": providers, "cert-manager": {"url": url, "version": version}}
    )
