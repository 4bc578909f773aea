"""Writes an OCI image layout."""

import gzip
import hashlib
import io
import json
import pathlib
import shutil
import tarfile
import tempfile
from typing import NamedTuple

from sluice.core.resources.kinds import Json

_OCI = "application/vnd.oci.image"
_NAME = "org.opencontainers.image.ref.name"


class Layer(NamedTuple):
    descriptor: Json
    # The digest of its uncompressed form.
    diff_id: str


def layer(folder: pathlib.Path, tree: pathlib.Path, *, level: int = 3) -> Layer:
    with tempfile.TemporaryFile(dir=folder) as plain, tempfile.TemporaryFile(dir=folder) as packed:
        with tarfile.open(fileobj=plain, mode="w") as archive:
            for entry in sorted(tree.iterdir()):
                archive.add(entry, arcname=entry.name)
        plain.seek(0)
        with gzip.GzipFile("", "wb", level, packed) as stream:
            shutil.copyfileobj(plain, stream)
        return Layer(_blob(folder, "layer.v1.tar+gzip", packed), _digest(plain))


def image(folder: pathlib.Path, tag: str, layers: list[Layer], settings: Json) -> Json:
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [item.diff_id for item in layers]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_OCI}.manifest.v1+json",
        "config": _document(folder, "config.v1+json", config),
        "layers": [item.descriptor for item in layers],
    }
    descriptor = _document(folder, "manifest.v1+json", manifest)
    return descriptor | {"annotations": {_NAME: tag}}


def index(folder: pathlib.Path, manifests: list[Json]) -> None:
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    (folder / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))


def tags(folder: pathlib.Path) -> list[str]:
    manifests = json.loads((folder / "index.json").read_text())["manifests"]
    return [item["annotations"][_NAME] for item in manifests]


def _document(folder: pathlib.Path, media_type: str, content: Json) -> Json:
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(json.dumps(content).encode())
        return _blob(folder, media_type, file)


def _blob(folder: pathlib.Path, media_type: str, file: io.BufferedRandom) -> Json:
    digest = _digest(file)
    path = folder / "blobs" / digest.replace(":", "/")
    path.parent.mkdir(parents=True, exist_ok=True)
    file.seek(0)
    with path.open("wb") as target:
        shutil.copyfileobj(file, target)
    return {"mediaType": f"{_OCI}.{media_type}", "digest": digest, "size": file.tell()}


def _digest(file: io.BufferedRandom) -> str:
    file.seek(0)
    return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
