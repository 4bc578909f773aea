"""The assets that the release workflow publishes."""

import os
import pathlib
import subprocess
import sys

import yaml

from sluice import release
from sluice.core import shipped
from sluice.lab.build import programs
from tests.integration.commands import ROOT, run

IMAGE, REPOSITORY = "registry.example/hpc/sluice", "https://git.example/hpc/sluice"


def package(tag, folder):
    folders = [pathlib.Path(sys.executable).parent, programs.helm().parent, os.environ["PATH"]]
    settings = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
    words = [ROOT / "hack/package-release", tag, IMAGE, REPOSITORY, folder]
    return subprocess.run(words, env=settings, capture_output=True, text=True, timeout=120)


def test_one_flat_folder_has_all_that_clusterctl_and_helm_read(tmp_path):
    assets, tag = tmp_path / "assets", release.version()
    done = package(tag, assets)
    assert done.returncode == 0, done.stderr
    components = [f"{provider}-components.yaml" for provider in release.PROVIDERS]
    templates = [file.name for file in (shipped.CONFIG / "templates").iterdir()]
    chart = f"sluice-{tag.removeprefix('v')}.tgz"
    wanted = {*components, *templates, chart, "metadata.yaml", "clusterctl.yaml"}
    assert {file.name for file in assets.iterdir()} == wanted
    providers = yaml.safe_load((assets / "clusterctl.yaml").read_text())["providers"]
    urls = [f"{REPOSITORY}/releases/latest/{name}" for name in components]
    assert [provider["url"] for provider in providers] == urls
    assert f"image: {IMAGE}:{tag}\n" in run(programs.helm(), "template", assets / chart)


def test_a_tag_that_is_not_the_version_writes_nothing(tmp_path):
    done = package("v99.0.0", tmp_path / "assets")
    assert done.returncode and f"makes it {release.version()}" in done.stderr
    assert not list(tmp_path.iterdir())
