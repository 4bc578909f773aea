"""The lab's OCI registry and apt repository."""

import functools
import json
import pathlib
import re
import sys
import tarfile

import bcrypt

from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from sluice.lab import certificates, commands, layout, network, services
from sluice.lab.build import containers, debian

_FOLDER = layout.STATE / "registry"
_APT = layout.STATE / "apt"
_SERVERS = layout.STATE / "servers"
_REFERENCE = re.compile(r"[a-z0-9]+([-._/]+[a-z0-9]+)*(:\w[-.\w]{0,127})?", re.ASCII)
_MAX_INDEX_BYTES = 1 << 20


def start(trees: debian.Trees, extra: pathlib.Path) -> None:
    _SERVERS.symlink_to(trees.servers)
    (_FOLDER / "trust").mkdir(parents=True)
    (_FOLDER / "trust/ca.crt").write_text(certificates.CA.read_text())
    for file in certificates.issue("registry", serves=[layout.DOMAIN, layout.ADDRESS]):
        file.rename(_FOLDER / file.name)
    tls = {"certificate": "/mnt/registry.crt", "key": "/mnt/registry.key"}
    config = {
        "version": "0.1",
        "log": {"level": "warn"},
        "storage": {"filesystem": {"rootdirectory": "/mnt/data"}},
        "http": {"addr": f"{layout.ADDRESS}:443", "tls": tls},
    }
    (_FOLDER / "config.yml").write_text(json.dumps(config))
    services.start("registry", in_servers("docker-registry", "serve", "/mnt/config.yml"))
    _start_private(config)
    _start_apt(trees.repository, extra)


def _start_apt(repository: pathlib.Path, extra: pathlib.Path) -> None:
    _APT.mkdir()
    for file in repository.iterdir():
        (_APT / file.name).symlink_to(file)
    (_APT / "extra").symlink_to(extra)
    serve = ["-m", "http.server", "--bind", layout.ADDRESS, "--directory", str(_APT)]
    services.start("apt", [sys.executable, *serve, str(layout.APT_PORT)])


def _start_private(config: Json) -> None:
    """The same images, behind a login, for trying pull Secrets."""
    user, password = layout.REGISTRY_LOGIN
    digest = bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
    (_FOLDER / "logins").write_text(f"{user}:{digest}\n")
    http = config["http"] | {"addr": f"{layout.ADDRESS}:{layout.PRIVATE_REGISTRY_PORT}"}
    auth = {"htpasswd": {"realm": layout.NAME, "path": "/mnt/logins"}}
    (_FOLDER / "private.yml").write_text(json.dumps(config | {"http": http, "auth": auth}))
    services.start("private-registry", in_servers("docker-registry", "serve", "/mnt/private.yml"))


def in_servers(*argv: str, folder: pathlib.Path | None = None) -> list[str]:
    """A command that runs one of the lab's Debian programs, with `folder` at /media."""
    binds = {"/mnt": _FOLDER} | ({"/media": folder} if folder else {})
    return [*debian.chroot(_SERVERS.resolve(), binds), *argv]


def fill(images: pathlib.Path) -> None:
    for tag, _, _ in containers.IMAGES:
        services.wait_until_ready("registry", functools.partial(push, images, tag))


def push(images: pathlib.Path, tag: str) -> str:
    """Push one image of an OCI layout, and return the name to pull it by."""
    commands.run(*network.enter(), *in_servers(*_copy(f"oci:/media:{tag}", tag), folder=images))
    return f"{layout.DOMAIN}/{tag}"


def load(archive: pathlib.Path, name: str | None) -> str:
    """Push the output of `docker save`, or an OCI archive, and return the name to pull it by."""
    transport, found = _inspect(archive)
    name = name or found
    if not name:
        raise SluiceError(f"{archive} does not name its image. Pass --name NAME:TAG.")
    first, slash, rest = name.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        name = rest.removeprefix("library/")
    if not _REFERENCE.fullmatch(name):
        raise SluiceError(f"{name!r} is not an image name. Pass --name NAME:TAG, in lower case.")
    # Bound under a fixed name: skopeo would read a colon in a file name as a separator.
    (_FOLDER / "incoming.tar").touch()
    binds = {"/mnt": _FOLDER, "/mnt/incoming.tar": archive.resolve()}
    copy = _copy(f"{transport}:/mnt/incoming.tar", name)
    commands.run(*network.enter(), *debian.chroot(_SERVERS.resolve(), binds), *copy)
    return f"{layout.DOMAIN}/{name}"


def _inspect(archive: pathlib.Path) -> tuple[str, str | None]:
    try:
        with tarfile.open(archive) as tar:
            members = {member.name.removeprefix("./"): member for member in tar}
            index = members.get("manifest.json") or members["index.json"]
            stream = tar.extractfile(index)
            document = json.loads(stream.read(_MAX_INDEX_BYTES) if stream else b"")
        if isinstance(document, list):
            return "docker-archive", next(iter(document[0].get("RepoTags") or []), None)
        notes = document["manifests"][0].get("annotations", {})
        name = notes.get("io.containerd.image.name", notes.get("org.opencontainers.image.ref.name"))
        return "oci-archive", name if name and ":" in name else None
    except OSError as error:
        raise SluiceError(f"Cannot read {archive}: {error.strerror or error}.") from error
    except (
        tarfile.TarError,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        raise SluiceError(
            f"{archive} is not an image archive. Make one with `docker save` or `podman save`."
        ) from error


def _copy(source: str, name: str) -> list[str]:
    target = f"docker://{layout.ADDRESS}/{name}"
    return ["skopeo", "--insecure-policy", "copy", "--dest-cert-dir=/mnt/trust", source, target]
