"""Puts the libraries of the bridge's bundle into the wheel, from the build's own environment."""

import importlib.metadata
import pathlib
import tempfile
import tomllib
import zipfile

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BridgeLibraries(BuildHookInterface):
    def initialize(self, version, build_data):
        project = tomllib.loads(pathlib.Path(self.root, "pyproject.toml").read_text())
        pins = [pin for pin in project["build-system"]["requires"] if "==" in pin]
        self._folder = tempfile.TemporaryDirectory()
        path = pathlib.Path(self._folder.name, "bridge-libraries.zip")
        with zipfile.ZipFile(path, "w") as archive:
            for pin in pins:
                for name, file in _files(pin.partition("==")[0]):
                    archive.writestr(
                        zipfile.ZipInfo(name), file.read_binary(), zipfile.ZIP_DEFLATED
                    )
        build_data["extra_metadata"][str(path)] = path.name

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()


def _files(library):
    """Without compiled parts, as each library also works in pure Python."""
    for file in sorted(importlib.metadata.files(library)):
        if file.name.upper().startswith(("LICENSE", "COPYING")):
            yield f"licences/{library}/{file.name}", file
        elif file.suffix == ".py" and file.parts[0] != "..":
            yield str(file), file
