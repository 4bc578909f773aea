"""Sluice's own image, as the Containerfile describes it, built with no container engine."""

import json
import pathlib
import re
import shutil
import sysconfig
import tempfile

from sluice.core.errors import SluiceError
from sluice.lab import commands
from sluice.lab.build import debian, oci
from sluice.lab.build.cache import cached

# A test compares all of these with the Containerfile.
PACKAGES = "ca-certificates libstdc++6 libvirt-clients openssh-client python3 tini"
EXTRAS = ("sim", "clouds")
PREFIX = "/opt/sluice"
ACCOUNT = {
    "/etc/passwd": "sluice:x:65532:65532::/tmp:/usr/sbin/nologin",
    "/etc/group": "sluice:x:65532:",
}
SETTINGS = {
    "Env": [
        f"PATH={PREFIX}/bin:/usr/bin",
        "HOME=/tmp",
        "LANG=C.UTF-8",
        "NUMBA_CACHE_DIR=/tmp/numba",
    ],
    "User": "65532:65532",
    "Entrypoint": ["tini", "--", "sluice"],
}

_PYTHON = "3.13"
_LIBRARIES = f"{PREFIX}/lib/python{_PYTHON}/site-packages"
_CHECKOUT = pathlib.Path(__file__).parents[3]
_PINS = _CHECKOUT / "hack/requirements.txt"
_TARGET = (f"--python-version={_PYTHON}", "--python-platform=x86_64-manylinux_2_40")


def write(folder: pathlib.Path, tags: list[str]) -> None:
    """Write an OCI layout. Only the layer with Sluice's own packages is built afresh."""
    if not _PINS.exists():
        raise SluiceError("The image is built from a clone of Sluice. Run hack/setup in one.")
    requirements = _requirements()
    inputs: list[object] = [debian.SUITE, PACKAGES, ACCOUNT, requirements]
    base = cached("product", "Building Sluice's image", inputs, lambda f: _base(f, requirements))
    shutil.copytree(base / "blobs", folder / "blobs")
    with tempfile.TemporaryDirectory() as name:
        tree = pathlib.Path(name)
        _install(tree, str(_CHECKOUT))
        layers = [
            oci.Layer(*json.loads((base / "layer.json").read_text())),
            oci.layer(folder, tree),
        ]
    oci.index(folder, [oci.image(folder, tag, layers, SETTINGS) for tag in tags])


def _requirements() -> str:
    return _uv(
        "compile",
        _CHECKOUT / "pyproject.toml",
        f"--constraint={_PINS}",
        "--no-annotate",
        "--no-header",
        *(f"--extra={name}" for name in EXTRAS),
    )


def _base(folder: pathlib.Path, requirements: str) -> None:
    tree = folder / "tree"
    debian.mmdebstrap(tree, "essential", PACKAGES)
    # As in Debian's slim images.
    for unneeded in ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man", "dev"):
        shutil.rmtree(tree / unneeded, ignore_errors=True)
    for file, line in ACCOUNT.items():
        with (tree / file.lstrip("/")).open("a") as accounts:
            print(line, file=accounts)
    commands.run("chroot", tree, "/usr/bin/python3", "-m", "venv", "--without-pip", PREFIX)
    _install(tree, *re.findall(r"^[^#\s]+", requirements, re.MULTILINE))
    never_imported = "/tests/|/kubernetes/aio/"
    compile_all = ("-m", "compileall", "-qq", "-x", never_imported, _LIBRARIES)
    commands.run("chroot", tree, "/usr/bin/python3", *compile_all)
    (folder / "layer.json").write_text(json.dumps(oci.layer(folder, tree, level=1)))
    shutil.rmtree(tree)


def _install(tree: pathlib.Path, *requirements: str) -> None:
    """With this machine's uv, which knows its way to a package index. The tree's pip would not."""
    libraries, programs = tree / _LIBRARIES.lstrip("/"), tree / PREFIX.lstrip("/") / "bin"
    _uv("install", "--no-deps", "--link-mode=copy", f"--target={libraries}", *requirements)
    programs.mkdir(exist_ok=True)
    for script in (libraries / "bin").iterdir():
        # uv's own header runs this machine's Python, and is three lines long for a long path.
        body = re.sub(r"\A#!.*\n('''exec'.*\n' '''\n)?", "", script.read_text())
        script.write_text(f"#!{PREFIX}/bin/python3\n{body}")
        script.rename(programs / script.name)
    (libraries / "bin").rmdir()
    commands.run("chmod", "-R", "a+rX", tree / "opt")


def _uv(verb: str, *words: commands.Word) -> str:
    scripts = pathlib.Path(sysconfig.get_path("scripts"))
    interpreter = f"--python={scripts / 'python'}"
    return commands.run(scripts / "uv", "pip", verb, interpreter, *_TARGET, *words)
