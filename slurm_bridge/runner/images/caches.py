"""Finds an image in the account's own cache, or in the one that the admin provides for all.

A cache is a folder of sealed files. A `layer-` and a `tree-` are named for their digests in the
registry. A `name-` says which tree an image's name led to, for one machine and one login.
"""

from __future__ import annotations

import contextlib
import json
import os
import pwd
from collections.abc import Sequence
from typing import NamedTuple

from slurm_bridge.runner import freshness, shapes
from slurm_bridge.runner.errors import PullError
from slurm_bridge.runner.images import seals


class Image(NamedTuple):
    id: str
    # The OCI configuration, or None for a SIF that was built from a definition file.
    config: shapes.Json | None
    # Its tree and its layers, or else a SIF file.
    files: Sequence[str] = ()
    sif: str = ""


class Cache(NamedTuple):
    folder: str
    # The one uid whose files are believed.
    owner: int

    def read(self, name: str) -> shapes.Json | None:
        """Another node may just have made the file or, if it is a name's record, replaced it."""
        path = f"{self.folder}/{name}"
        if not name.startswith("name-") and (notes := seals.read(path, self.owner)) is not None:
            return notes
        if not os.path.isdir(self.folder):
            for folder in (os.path.dirname(self.folder), self.folder):
                freshness.notice(folder)
        freshness.notice(path)
        return seals.read(path, self.owner)


def own(account_folder: str) -> Cache:
    return Cache(f"{account_folder}/images/format-{seals.VERSION}", os.getuid())


def shared(settings: shapes.ImageSettings) -> list[Cache]:
    with contextlib.suppress(KeyError):
        place = settings["shared"]
        return [Cache(place["path"].rstrip("/"), pwd.getpwnam(place["account"]).pw_uid)]
    return []


def file_name(kind: str, digest: str) -> str:
    return f"{kind}-{digest.partition(':')[2]}"


def record_name(key: str, machine: str, login: shapes.Login | None) -> str:
    """So a pod finds a private image only with a login that the registry has accepted for it."""
    if login:
        import hashlib  # Slow to load, and most pods have no login.

        key = hashlib.sha256("\0".join([key, *login]).encode()).hexdigest()
    return f"name-{key}-{machine}"


def locate(caches: Sequence[Cache], name: str) -> tuple[str, shapes.Json] | None:
    """A whole file's path and notes."""
    for cache in caches:
        if (notes := cache.read(name)) is not None:
            return f"{cache.folder}/{name}", notes
    return None


def record_of(caches: Sequence[Cache], order: shapes.Pull, machine: str) -> shapes.Json | None:
    """What the registry has last said of the image's name."""
    names = [record_name(order["key"], machine, login) for login in (None, *order["logins"])]
    records = filter(None, (cache.read(name) for cache in caches for name in names))
    return max(records, key=lambda record: record["pulledAt"], default=None)


def find(caches: Sequence[Cache], order: shapes.Pull, machine: str) -> Image | None:
    """Raises PullError if the image is known to have no variant for the machine."""
    newest = record_of(caches, order, machine)
    if newest is None or newest["pulledAt"] < order["freshSince"]:
        return None
    if "lack" in newest:
        raise PullError(newest["lack"])
    return image_of(caches, newest)


def image_of(caches: Sequence[Cache], record: shapes.Json) -> Image | None:
    if (tree := locate(caches, record["tree"])) is None:
        return None
    layers = [locate(caches, name) for name in tree[1]["layers"]]
    if not all(layers):
        return None
    return Image(record["id"], tree[1]["config"], [x[0] for x in (tree, *layers) if x])


def find_in_format_1(account_folder: str, order: shapes.Pull) -> Image | None:
    """That has a SIF file for each image."""
    folder = f"{account_folder}/images"
    with (
        contextlib.suppress(OSError, ValueError, LookupError, TypeError),
        open(f"{folder}/{order['key']}.json") as file,
    ):
        found = json.load(file)
        path = f"{folder}/{found['digest']}.sif"
        if found["pulledAt"] >= order["freshSince"] and os.path.exists(path):
            return Image(f"sha256:{found['digest']}", found["config"], sif=path)
    return None
