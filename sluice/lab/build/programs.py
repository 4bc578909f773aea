"""Kubernetes, CoreDNS and Apptainer from conda-forge, and Cluster API from its Go module."""

import asyncio
import pathlib
import re
import shutil
import tempfile

from sluice.core.errors import SluiceError
from sluice.lab import commands, layout
from sluice.lab.build import libraries
from sluice.lab.build.cache import cached

KUBERNETES_VERSION = "1.34.3"
COREDNS_VERSION = "1.8.4"
APPTAINER_VERSION = "1.4.5"
APPTAINER_PREFIX = "/opt/apptainer"
_GO_VERSION = (1, 26)
_GO_TOOLS = layout.DATA / "tools"


def kubernetes() -> pathlib.Path:
    """The folder of kube-apiserver, kubectl, kubelet and the rest."""
    specs = [f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("server", "node", "client")]
    title = f"Downloading Kubernetes {KUBERNETES_VERSION}"
    return cached("kubernetes", title, [specs], lambda folder: conda(specs, folder)) / "bin"


def coredns() -> pathlib.Path:
    specs = [f"coredns={COREDNS_VERSION}"]
    folder = cached("coredns", "Downloading CoreDNS", [specs], lambda folder: conda(specs, folder))
    return folder / "bin/coredns"


def helm() -> pathlib.Path:
    specs = ["kubernetes-helm=4.2"]
    folder = cached("helm", "Downloading Helm", [specs], lambda folder: conda(specs, folder))
    return folder / "bin/helm"


def kind() -> pathlib.Path:
    """A folder whose bin/ has kind, and Podman for it to use."""
    specs = ["kubernetes-kind=0.31", "podman=5.8", "runc"]
    return cached("kind", "Downloading kind and Podman", [specs], lambda f: conda(specs, f))


def cluster_api() -> pathlib.Path:
    """A folder with bin/ (core, kubeadm, clusterctl) and the two managers' manifests."""
    title = "Compiling Cluster API (some minutes, once)"
    return cached("cluster-api", title, [(_GO_TOOLS / "go.mod").read_text()], _build_cluster_api)


def kubeadm_control_plane() -> pathlib.Path:
    """Apart from the rest of Cluster API, as only a lab with kind runs it."""

    def build(folder: pathlib.Path) -> None:
        shutil.copytree(_GO_TOOLS, folder / "module")
        _compile(folder, "sigs.k8s.io/cluster-api/controlplane/kubeadm")

    inputs: list[object] = [(_GO_TOOLS / "go.mod").read_text()]
    return cached("go.kubeadm", "Compiling KubeadmControlPlane", inputs, build) / "bin/kubeadm"


def conda(specs: list[str], folder: pathlib.Path, *, runs_at: str | None = None) -> None:
    """Install conda-forge packages into a folder that will later be seen at `runs_at`."""
    libraries.add_to_path()
    import rattler

    async def install(downloads: str) -> None:
        gateway = rattler.Gateway(cache_dir=pathlib.Path(downloads, "index"))
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway, virtual_packages=machine)
        await rattler.install(
            records,
            folder,
            cache_dir=pathlib.Path(downloads, "packages"),
            show_progress=False,
            alternative_target_prefix=runs_at,
        )

    try:
        with tempfile.TemporaryDirectory(dir=folder.parent) as downloads:
            asyncio.run(install(downloads))
    except Exception as error:  # rattler's errors share no base class.
        raise SluiceError(
            f"Could not install {' '.join(specs)} from conda-forge: {error}\n"
            "Check the network, then try again."
        ) from error


def go_tools(module: pathlib.Path, folder: pathlib.Path) -> None:
    """Compile the tools that a module pins into the folder's bin/."""
    shutil.copytree(module, folder / "module")
    _compile(folder, "tool")


def go_module(name: str, release: str, *packages: str) -> pathlib.Path:
    """A folder whose bin/ has these programs of MODULE@VERSION, with the libraries that it pins."""
    module, _, version = release.partition("@")
    paths = [str(pathlib.PurePosixPath(module, package)) for package in packages]

    def build(folder: pathlib.Path) -> None:
        (folder / "module").mkdir()
        commands.run(_go(), "mod", "init", "lab", cwd=folder / "module")
        commands.run(_go(), "get", *(f"{path}@{version}" for path in paths), cwd=folder / "module")
        _compile(folder, *paths)

    return cached(f"go.{name}", f"Compiling {release} (once)", [release, packages], build)


def _compile(folder: pathlib.Path, *packages: str) -> None:
    # Less collecting of the compiler's garbage, and no debug data that the linker would drop.
    settings = {"CGO_ENABLED": "0", "GOGC": "400", "GOMEMLIMIT": "1500MiB"}
    flags = ("-gcflags=all=-dwarf=false", "-ldflags=-s -w")
    build = (_go(), "build", *flags, "-o", f"{folder}/bin/", *packages)
    commands.run(*build, cwd=folder / "module", env=settings, timeout=3600)


def go_source(name: str, folder: pathlib.Path) -> pathlib.Path:
    """Where Go keeps a module that has been compiled into this folder."""
    locate = (_go(), "list", "-m", "-f", "{{.Dir}}", name)
    return pathlib.Path(commands.run(*locate, cwd=folder / "module").strip())


def _build_cluster_api(folder: pathlib.Path) -> None:
    go_tools(_GO_TOOLS, folder)
    source = go_source("sigs.k8s.io/cluster-api", folder)
    shutil.copytree(source / "core/config", folder / "core")
    shutil.copytree(source / "bootstrap/kubeadm/config", folder / "kubeadm")


def _go() -> commands.Word:
    if go := shutil.which("go"):
        found = re.search(r"go(\d+)\.(\d+)", commands.run(go, "version"))
        if found and tuple(map(int, found.groups())) >= _GO_VERSION:
            return go
    folder = layout.CACHE / "go"
    conda([f"go>={_GO_VERSION[0]}.{_GO_VERSION[1]}"], folder)
    return folder / "bin/go"
