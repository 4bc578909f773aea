"""Puts images straight into the store of the lab's registry, as a push of gigabytes is slow."""

import json
import os
import re
import shutil

from sluice.lab import layout, services
from sluice.lab.build import containers
from tests import layering

_STORE = layout.STATE / "registry/data/docker/registry/v2"
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def base(tag="busybox:1", folder=None):
    """The layers of an image in an OCI layout, as `publish` takes them."""
    folder = folder or containers.layout()

    def path(descriptor):
        return folder / "blobs" / descriptor["digest"].replace(":", "/")

    listed = json.loads((folder / "index.json").read_text())["manifests"]
    (chosen,) = (item for item in listed if tag in item["annotations"].values())
    manifest = json.loads(path(chosen).read_text())
    diff_ids = json.loads(path(manifest["config"]).read_text())["rootfs"]["diff_ids"]
    return list(zip(map(path, manifest["layers"]), diff_ids, strict=True))


def publish(name, layers, **settings):
    """Each layer is its blob, or a file named for its digest, with the digest of its archive."""
    repository, tag = name.split(":")
    folder = _STORE / "repositories" / repository
    kind = {"mediaType": f"{layering.OCI}.layer.v1.tar+gzip"}
    descriptors = [kind | _put(folder / "_layers", blob) for blob, _ in layers]
    diff_ids = [diff_id for _, diff_id in layers]
    config, manifest = layering.documents(descriptors, diff_ids, **{"Env": [_PATH]} | settings)
    _put(folder / "_layers", config)
    digest = _put(folder / "_manifests/revisions", manifest)["digest"]
    _link(folder / f"_manifests/tags/{tag}/current", digest)
    return f"{layout.DOMAIN}/{name}"


def withdraw(name):
    shutil.rmtree(_STORE / "repositories" / name.removeprefix(f"{layout.DOMAIN}/").split(":")[0])


def digest_of(image):
    repository, tag = image.removeprefix(f"{layout.DOMAIN}/").split(":")
    return (_STORE / f"repositories/{repository}/_manifests/tags/{tag}/current/link").read_text()


def fetches(blob):
    """How often the registry has served it."""
    request = f'"GET /v2/[^ ]+/blobs/{layering.digest_of(blob)}'
    return len(re.findall(request, services.log_file("registry").read_text()))


def _put(links, blob):
    digest = layering.digest_of(blob) if isinstance(blob, bytes) else f"sha256:{blob.name}"
    data = _STORE / "blobs/sha256" / digest[7:9] / digest[7:] / "data"
    data.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(blob, bytes):
        data.write_bytes(blob)
    elif not data.exists():
        shutil.copyfile(blob, data)
        os.sync()
    _link(links / digest.replace(":", "/"), digest)
    return {"digest": digest, "size": data.stat().st_size}


def _link(folder, digest):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "link").write_text(digest)
