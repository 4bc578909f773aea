"""Runs kind, clusterctl or the container engine, with what the lab must add to their arguments."""

import argparse
import os
import pathlib
import sys
import tempfile

import yaml

from sluice.core.errors import SluiceError
from sluice.lab import commands, layout, registry
from sluice.lab.workstation import docker, places, podman


def main(name: str, *words: str) -> None:
    with_docker = os.environ["KIND_EXPERIMENTAL_PROVIDER"] == "docker"
    argv = [str(places.REAL / name), *words]
    if name == "kind" and words[:2] == ("create", "cluster"):
        argv.append(f"--config={places.KIND_CONFIG}")
        if with_docker:
            docker.create_cluster(argv)
            return
    elif name == "clusterctl":
        argv = docker.with_internet(argv) if with_docker else _with_local_providers(argv)
    elif words[:1] == ("push",):
        _push(words[-1], with_docker=with_docker)
        return
    elif name != "kind":
        argv = docker.with_internet(argv) if with_docker else podman.command(*words)
    os.execvp(argv[0], argv)


def _with_local_providers(argv: list[str]) -> list[str]:
    """clusterctl reads one configuration, so the lab's and the caller's are joined."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", type=pathlib.Path)
    given, rest = parser.parse_known_args(argv[1:])
    own = yaml.safe_load(places.CLUSTERCTL_CONFIG.read_text())
    theirs = yaml.safe_load(given.config.read_text()) if given.config else {}
    providers = [*own["providers"], *theirs.get("providers", [])]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=places.FOLDER, delete=False) as file:
        yaml.safe_dump(own | theirs | {"providers": providers}, file)
    return [argv[0], *rest, f"--config={file.name}"]


def _push(image: str, *, with_docker: bool) -> None:
    """Neither engine knows the lab's registry by name, or trusts it."""
    if not image.startswith(f"{layout.DOMAIN}/"):
        raise SluiceError(f"The lab reaches only its own registry, {layout.DOMAIN}.")
    with tempfile.TemporaryDirectory(dir=places.FOLDER) as folder:
        archive = pathlib.Path(folder, "image.tar")
        commands.run("docker", "save", "--output", archive, image)
        print(f"Pushed {registry.load(archive, image)}")
        if with_docker:
            commands.run("kind", "load", "image-archive", archive)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (SluiceError, OSError) as error:
        raise SystemExit(str(error)) from None
