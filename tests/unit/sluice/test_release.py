"""What `sluice release` writes, and the image that it names."""

import json
import pathlib
import re
import shlex
import urllib.parse

import pytest
import typer
import yaml

from sluice import release
from sluice.cli.main import app
from sluice.core.errors import SluiceError
from sluice.core.resources import crds
from sluice.lab.build import debian, product
from tests.support import ROOT

IMAGE = "registry.example:5000/hpc/sluice"


def objects(file):
    return list(yaml.load_all(file.read_text(), yaml.CSafeLoader))


def names(bodies, kind):
    return {body["metadata"]["name"] for body in bodies if body["kind"] == kind}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return release.write(tmp_path_factory.mktemp("release"), IMAGE, release.version()).parent


@pytest.fixture(scope="module")
def components(folder):
    return {
        provider: objects(next(folder.glob(f"{provider}-sluice/v*/{provider}-components.yaml")))
        for provider in release.PROVIDERS
    }


def test_each_kind_belongs_to_one_provider_and_one_provider_runs_everything(components):
    kinds = [n for found in components.values() for n in names(found, "CustomResourceDefinition")]
    assert sorted(kinds) == sorted(f"{m.KIND.plural}.{m.KIND.group}" for m in crds.MODELS)
    for provider in ("bootstrap", "control-plane"):
        kinds = {body["kind"] for body in components[provider]}
        assert kinds == {"Namespace", "CustomResourceDefinition"}


def test_nothing_is_outside_the_one_namespace_that_clusterctl_would_move_it_to(components):
    places = {body["metadata"].get("namespace") for body in components["infrastructure"]}
    assert places == {None, release.NAMESPACE}


def test_an_upgrade_removes_no_policy_that_confines_a_token_that_others_hold(components):
    removed = names(components["infrastructure"], "ValidatingAdmissionPolicy")
    assert removed == {"sbatch-annotations.sluice.dev", "kubelet-certificate.sluice.dev"}


def test_clusterctl_finds_a_plain_image_and_nothing_to_substitute(folder):
    text = "".join(file.read_text() for file in folder.glob("*/*/*-components.yaml"))
    assert not re.findall(r"\$[${].*", text)
    assert text.count(f"image: {IMAGE}:{release.version()}\n") == 3


def test_the_metadata_has_this_release(folder):
    (metadata,) = objects(next(folder.glob("infrastructure-sluice/*/metadata.yaml")))
    series = [f"v{item['major']}.{item['minor']}" for item in metadata["releaseSeries"]]
    assert release.version().rpartition(".")[0] in series


def test_the_deployments_pass_only_flags_that_exist(components):
    deployments = [b for b in components["infrastructure"] if b["kind"] == "Deployment"]
    assert len(deployments) == 2
    for body in deployments:
        command, *flags = body["spec"]["template"]["spec"]["containers"][0]["args"]
        known = typer.main.get_command(app).commands[command].params
        assert {flag.split("=")[0] for flag in flags} <= {n for p in known for n in p.opts}


def test_the_virtual_kubelet_alone_has_all_its_rights_and_none_of_the_managers(folder, components):
    alone = objects(folder / "vkubelet/resources.yaml")

    def roles(bodies):
        bound = [b for b in bodies if "sluice-vkubelet" in json.dumps(b.get("subjects"))]
        return {body["roleRef"]["name"] for body in bound}

    assert roles(alone) == roles(components["infrastructure"])
    assert roles(alone) <= names(alone, "Role") | names(alone, "ClusterRole")
    assert "sluice-manager" not in json.dumps(alone)


def test_a_new_version_keeps_the_old(tmp_path):
    for tag in ("v0.1.0", "v0.1.1"):
        release.write(tmp_path, IMAGE, tag)
    assert len(list(tmp_path.glob("*/v0.1.[01]/metadata.yaml"))) == 6


@pytest.mark.parametrize(
    "image", ["", "sluice", "a.example/sluice:v1", "a.b/c}\nkind: Pod", "a.b/C", "org/sluice"]
)
def test_a_mistaken_image_is_refused_before_anything_is_written(image, tmp_path):
    with pytest.raises(SluiceError, match="with no tag"):
        release.write(tmp_path, image, "v0.1.0")
    assert not list(tmp_path.iterdir())


def test_clusterctl_reads_the_folder_as_a_url(tmp_path):
    (configuration,) = objects(release.write(tmp_path / "100% #1?", IMAGE, "v0.1.0"))
    path = urllib.parse.unquote(urllib.parse.urlsplit(configuration["providers"][0]["url"]).path)
    assert pathlib.Path(path.replace("/latest/", "/v0.1.0/")).is_file()


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "clusterctl.yaml").mkdir()
    with pytest.raises(SluiceError, match=r"Cannot write into .*clusterctl\.yaml"):
        release.write(tmp_path, IMAGE, "v0.1.0")


def test_the_labs_image_is_in_step_with_the_containerfile():
    text = (ROOT / "Containerfile").read_text()
    lines = [" ".join(line.split()) for line in text.replace("\\\n", "").splitlines()]
    steps = [part for line in lines if line[:1] not in "#" for part in line.split(" && ")]
    prefix, settings = product.PREFIX, product.SETTINGS
    install, pip = "apt-get install --yes --no-install-recommends", f"pip --python {prefix}"
    source = shlex.quote(f"/source[{','.join(product.EXTRAS)}]")
    assert [step.removeprefix("RUN ") for step in steps] == [
        f"ARG BASE=debian:{debian.SUITE}-slim",
        "FROM ${BASE} AS runtime",
        "apt-get update",
        f"{install} {product.PACKAGES}",
        "rm -rf /var/lib/apt/lists/*",
        *(f"echo '{line}' >>{file}" for file, line in product.ACCOUNT.items()),
        "FROM runtime AS build",
        "apt-get update",
        f"{install} python3-pip",
        "COPY . /source",
        f"python3 -m venv --without-pip {prefix}",
        f"{pip} install --no-cache-dir --constraint /source/hack/requirements.txt {source}",
        "FROM runtime",
        f"COPY --from=build {prefix} {prefix}",
        f"ENV {' '.join(settings['Env'])}",
        f"USER {settings['User']}",
        f"ENTRYPOINT {json.dumps(settings['Entrypoint'])}",
    ]
