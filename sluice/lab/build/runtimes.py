"""The strict site's container runtime: an older Apptainer, installed setuid, behind a module."""

import pathlib
import re
import shutil

from sluice.lab import commands
from sluice.lab.build import programs
from sluice.lab.build.cache import cached

VERSION = "1.2.2"
_SOFTWARE, _BUILD_HOME = "/opt/software", "/home/conda"


def binds() -> dict[str, pathlib.Path]:
    """By where a host must have each, with setuid allowed."""
    folder = cached("runtimes", f"Downloading Apptainer {VERSION}", [VERSION], _build)
    return {target: folder / target.lstrip("/") for target in (_SOFTWARE, _BUILD_HOME)}


def _build(folder: pathlib.Path) -> None:
    """A setuid Apptainer runs only in the folder that it was compiled for."""
    whole = folder / "whole"
    programs.conda([f"apptainer={VERSION}"], whole)
    settings = commands.run(whole / "bin/apptainer", "buildcfg")
    (prefix,) = re.findall(rf"^PREFIX=({_BUILD_HOME}/.*)$", settings, re.MULTILINE)
    tree = folder / prefix.lstrip("/")
    tree.parent.mkdir(parents=True)
    whole.rename(tree)
    (tree / "var/apptainer/mnt/session").mkdir(parents=True, exist_ok=True)
    module = folder / _SOFTWARE.lstrip("/") / "modulefiles/apptainer" / VERSION
    module.parent.mkdir(parents=True)
    module.write_text(f"#%Module\nappend-path PATH {prefix}/bin\n")
    commands.run("chmod", "-R", "a+rX,go-w", folder)
    starter = tree / "libexec/apptainer/bin/starter"
    pathlib.Path(shutil.copy(starter, f"{starter}-suid")).chmod(0o4755)
