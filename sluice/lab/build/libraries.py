"""The Python libraries that only the lab needs. They are kept in its cache, like its programs."""

import pathlib
import site
import sys

from sluice.lab import commands
from sluice.lab.build.cache import cached

# Installs from conda-forge, and emulates Redfish.
_REQUIREMENTS = ("py-rattler==0.30.0", "sushy-tools==2.2.0")


def add_to_path() -> None:
    """At its end, so that this installation's own libraries come first."""
    inputs: list[object] = [_REQUIREMENTS, sys.implementation.cache_tag]
    folder = cached("libraries", "Installing the lab's Python libraries", inputs, _install)
    site.addsitedir(str(next(folder.glob("lib/*/site-packages"))))


def _install(folder: pathlib.Path) -> None:
    commands.run(sys.executable, "-m", "venv", folder)
    commands.run(folder / "bin/python", "-m", "pip", "install", "--no-compile", *_REQUIREMENTS)
