"""The container images that the lab's registry serves, made from packages."""

import pathlib
import shutil

from sluice.core.resources.kinds import Json
from sluice.lab import commands
from sluice.lab.build import debian, oci, programs
from sluice.lab.build.cache import cached

_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_WITH_ENTRYPOINT = {
    "Entrypoint": ["echo", "entry"],
    "Cmd": ["default"],
    "WorkingDir": "/srv/work",
    "Env": [_PATH, "FROM_IMAGE=image", 'TRICKY=a "b" $HOME `c`'],
}
# Each image: its tag, the tree that it is made from, and its configuration.
IMAGES: tuple[tuple[str, str, Json], ...] = (
    ("busybox:1", "busybox", {"Cmd": ["sh"]}),
    ("pause:1", "busybox", {"Cmd": ["sleep", "inf"]}),
    ("entrypoint:1", "busybox", _WITH_ENTRYPOINT),
    ("user:1", "user", {"Cmd": ["id"], "User": "app"}),
    ("uid:1", "user", {"Cmd": ["id"], "User": "1001:1004"}),
    ("python:3", "python", {"Cmd": ["python3"]}),
    ("mpi:1", "mpi", {"Cmd": ["python3"], "Env": [_PATH, "PYTHONPATH=/opt/mpi/lib/python/site"]}),
)
# Debian's MPICH would bring ROCm and LLVM with it. The Python must be that of the suite.
_MPI = ("mpich=5", "mpi4py=4", "python=3.13")
_PASSWD = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"


def layout() -> pathlib.Path:
    """An OCI image layout that holds every image under its tag."""
    return cached("images", "Building container images", [debian.SUITE, IMAGES, _MPI], _build)


def _build(folder: pathlib.Path) -> None:
    python, busybox = folder / "python", folder / "busybox"
    debian.mmdebstrap(python, "extract", "python3 busybox-static")
    for unneeded in ("usr/share/doc", "usr/share/man", "usr/share/locale", "var", "dev", "etc/apt"):
        shutil.rmtree(python / unneeded, ignore_errors=True)
    (busybox / "bin").mkdir(parents=True)
    shutil.copy(python / "usr/bin/busybox", busybox / "bin")
    for name in ("bin", "lib", "lib64"):
        if not (python / name).exists():
            (python / name).symlink_to(f"usr/{name}")
    (python / "usr/bin/python").symlink_to("python3")
    layers = {tree.name: oci.layer(folder, _furnish(tree)) for tree in (python, busybox)}
    layers["user"] = oci.layer(folder, _add_user(busybox))
    _add_mpi(python / "opt/mpi", folder / "conda")
    layers["mpi"] = oci.layer(folder, python)
    manifests = [
        oci.image(folder, tag, [layers[tree]], {"Env": [_PATH], **config})
        for tag, tree, config in IMAGES
    ]
    oci.index(folder, manifests)
    shutil.rmtree(python)
    shutil.rmtree(busybox)


def _add_mpi(prefix: pathlib.Path, whole: pathlib.Path) -> None:
    """Only mpi4py and the libraries that it loads, which it looks for three folders up."""
    programs.conda(list(_MPI), whole, runs_at="/opt/mpi")
    package = next(whole.glob("lib/python3.*/site-packages/mpi4py"))
    shutil.copytree(package, prefix / "lib/python/site/mpi4py")
    for word in commands.run("ldd", next(package.glob("MPI.*.so"))).split():
        if word.startswith(str(whole)):
            shutil.copy(word, prefix / "lib")
    shutil.rmtree(whole)


def _add_user(tree: pathlib.Path) -> pathlib.Path:
    """A user with a home and a second group, and a file that only root can read."""
    with (tree / "etc/passwd").open("a") as passwd, (tree / "etc/group").open("a") as group:
        passwd.write("app:x:1001:1002:app:/home/app:/bin/sh\n")
        group.write("app:x:1002:\nstaff:x:1003:app\n")
    (tree / "home/app").mkdir(parents=True)
    shutil.chown(tree / "home/app", 1001, 1002)
    (tree / "etc/shadow").write_text("root:*:::::::\n")
    (tree / "etc/shadow").chmod(0)
    return tree


def _furnish(tree: pathlib.Path) -> pathlib.Path:
    for applet in commands.run(tree / "bin/busybox", "--list").split():
        if not (tree / "bin" / applet).exists():
            (tree / "bin" / applet).symlink_to("busybox")
    for name in ("etc", "root", "tmp"):
        (tree / name).mkdir(exist_ok=True)
    (tree / "tmp").chmod(0o1777)
    (tree / "etc/passwd").write_text(_PASSWD)
    (tree / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
    return tree
