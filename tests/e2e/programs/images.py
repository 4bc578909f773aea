"""The programs' images. `python -m tests.e2e.programs.images NAME...` builds them beforehand."""

import dataclasses
import json
import pathlib
import shutil
import sys

from sluice.lab import commands, registry
from sluice.lab.build import cache, debian, oci

_ENV = ("PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8")
_PYTHON = "python3 python-is-python3 netbase passwd"
# A first pull pays for every byte. Only PostgreSQL's optional JIT needs the last four.
_UNNEEDED = (
    "dev",
    "usr/share/doc",
    "usr/share/i18n",
    "usr/share/locale",
    "var/lib/postgresql/17",
    "usr/lib/*/libLLVM*",
    "usr/lib/*/libz3*",
    "usr/lib/postgresql/17/lib/bitcode",
    "usr/lib/postgresql/17/lib/llvmjit*",
)


@dataclasses.dataclass(frozen=True)
class Debian:
    packages: str
    from_pypi: str = ""
    script: str = ""
    env: tuple[str, ...] = ()
    user: str = ""

    def fill(self, tree):
        debian.mmdebstrap(tree, "apt", self.packages)
        # uv runs inside the tree, so that scripts and bytecode are for the image's own Python.
        binds = {"/mnt": pathlib.Path(sys.executable).parent, "/etc/ssl/certs": "/etc/ssl/certs"}
        (tree / "etc/ssl/certs").mkdir(parents=True, exist_ok=True)
        inside = [*debian.chroot(tree, binds), "env", "TMPDIR=/tmp"]
        if self.from_pypi:
            install = ["/mnt/uv", "pip", "install", "--python=/usr/bin/python3", "--no-cache"]
            install += ["--break-system-packages", "--compile-bytecode", "--native-tls"]
            commands.run(*inside, *install, *self.from_pypi.split())
        commands.run(*inside, "sh", "-ec", self.script)
        commands.run("sh", "-c", f"rm -rf {' '.join(_UNNEEDED)}", cwd=tree)


@dataclasses.dataclass(frozen=True)
class Go:
    module: str
    # The package of each program, by its path in the image.
    programs: dict[str, str]
    manifests: str
    user: str
    env: tuple[str, ...] = ()

    def fill(self, tree):
        found = commands.run("go", "mod", "download", "-json", self.module, cwd=tree.parent)
        source = pathlib.Path(json.loads(found)["Dir"])
        settings = {"CGO_ENABLED": "0", "GOGC": "400", "GOMEMLIMIT": "1500MiB"}
        build = ("go", "build", "-gcflags=all=-dwarf=false", "-ldflags=-s -w", "-o")
        for path, package in self.programs.items():
            commands.run(*build, tree / path, package, cwd=source, env=settings)
        (tree / "tmp").mkdir()
        (tree / "tmp").chmod(0o1777)
        shutil.copytree(source / self.manifests, tree.parent / "manifests")


IMAGES = {
    "debian:13": Debian(
        "nginx postgresql-17 adduser",
        script="echo 'deb [trusted=yes] http://lab.test:8080 ./' >/etc/apt/sources.list",
    ),
    "jupyterhub:6.1.1": Debian(
        _PYTHON,
        "jupyterhub==6.1.1 jupyterhub-kubespawner==7.1.0 configurable-http-proxy==0.4.0 "
        "jupyter-server==2.21.3 ipykernel==7.4.0",
        script="useradd --create-home --uid 1000 jovyan",
        user="1000",
    ),
    "snakemake:9.27.2": Debian(
        f"{_PYTHON} git rsync",
        "snakemake==9.27.2 snakemake-executor-plugin-kubernetes==0.5.1 "
        "snakemake-storage-plugin-fs==1.1.3 pip",
        # Each job starts by installing the storage plugin, and the lab has no index.
        script="pip download --no-deps -d /wheels snakemake-storage-plugin-fs==1.1.3",
        env=("PIP_NO_INDEX=1", "PIP_NO_DEPS=1", "PIP_FIND_LINKS=/wheels"),
    ),
    "airflow:3.4.1": Debian(
        _PYTHON,
        "apache-airflow==3.4.1 apache-airflow-providers-cncf-kubernetes==12.1.0",
        script="useradd --create-home --uid 50000 airflow",
        user="50000",
    ),
    "ray:2.61.0": Debian(
        f"{_PYTHON} wget",
        "ray[default]==2.61.0",
        # Without this file the head asks the clouds' metadata servers, even with statistics off.
        script="useradd --create-home --uid 1000 ray; echo {} >/home/ray/ray_bootstrap_config.yaml",
        env=("HOME=/home/ray", "RAY_USAGE_STATS_ENABLED=0"),
        user="1000",
    ),
    # For the benchmark of images. PyTorch is there for its size, and lacks CUDA's libraries.
    "science:1": Debian(
        _PYTHON,
        "numpy scipy pandas scikit-learn sympy matplotlib pyarrow pip",
        script="pip install -q --break-system-packages --no-cache-dir --no-deps "
        "--cert /etc/ssl/certs/ca-certificates.crt torch==2.8.0",
    ),
    "kuberay:1.8.0": Go(
        "github.com/ray-project/kuberay/ray-operator@v1.8.0", {"manager": "."}, "config", "65532"
    ),
}


def build(tag):
    """An OCI layout. That of a Go program also has its makers' manifests, in `manifests`."""
    recipe = IMAGES[tag]

    def fill(folder):
        tree = folder / "tree"
        recipe.fill(tree)
        settings = {"Env": [*_ENV, *recipe.env], "User": recipe.user}
        oci.index(folder, [oci.image(folder, tag, [oci.layer(folder, tree, level=1)], settings)])
        shutil.rmtree(tree)

    name, inputs = f"image.{tag.partition(':')[0]}", [debian.SUITE, tag, recipe, _ENV, _UNNEEDED]
    return cache.cached(name, f"Building the image {tag}", inputs, fill)


def push(tag):
    folder = build(tag)
    registry.push(folder, tag)
    return folder


if __name__ == "__main__":
    for word in sys.argv[1:]:
        build(word)
