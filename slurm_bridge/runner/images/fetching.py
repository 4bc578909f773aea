"""Gets a container its image. That is usually in a cache, as the bridge has had it pulled."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import Blocked, PullError
from slurm_bridge.runner.images import caches, pruning
from slurm_bridge.runner.images.caches import Image


def order_for(
    spec: shapes.Container, workload: shapes.Workload, fresh_since: float, machines: list[str]
) -> shapes.Pull:
    return {
        "image": spec["image"],
        "key": spec["imageKey"],
        "logins": spec["logins"],
        "freshSince": fresh_since if spec["pullPolicy"] == "Always" else 0,
        "never": spec["pullPolicy"] == "Never",
        "machines": machines,
        "settings": workload.get("images", {}),
    }


def present(image: str) -> str:
    return f'Container image "{image}" already present on machine'


def absent(image: str) -> Blocked:
    message = f'Container image "{image}" is not present with pull policy of Never'
    return Blocked("ErrImageNeverPull", message)


def failed(image: str, cause: object) -> Blocked:
    return Blocked("ErrImagePull", f'Failed to pull image "{image}": {cause}')


def presence(account_folder: str, order: shapes.Pull) -> str:
    """Ready, Outdated for an image that only format 1 has, or Absent. Asking counts as a use."""
    known, images, use = _known(account_folder, order), [], pruning.Use()
    for machine in order["machines"]:
        with contextlib.suppress(PullError):
            images.append(caches.find(known, order, machine))
    if not (images and all(images)):
        return "Outdated" if caches.find_in_format_1(account_folder, order) else "Absent"
    use.hold(path for image in images if image for path in image.files)
    use.end()
    return "Ready"


def fetch(
    account_folder: str, order: shapes.Pull, use: pruning.Use, tell: Callable[[str, str], None]
) -> Image:
    name, began, known = order["image"], time.monotonic(), _known(account_folder, order)

    def cached() -> Image | None:
        if image := caches.find(known, order, os.uname().machine):
            use.hold(image.files)
            # Again, as it may have been pruned just before it was held.
            return image if all(map(os.path.exists, image.files)) else None
        return None

    try:
        if image := cached() or caches.find_in_format_1(account_folder, order):
            tell("Pulled", present(name))
            return image
        if order["never"]:
            raise absent(name)
        tell("Pulling", f'Pulling image "{name}"')
        from slurm_bridge.runner.images import pulling  # Slow to load.

        pulling.Pull(order, known, lambda _: None).run()
        if (image := cached()) is None:
            raise PullError("it has just been removed from the cache")
    except PullError as error:
        raise failed(name, error) from None
    tell("Pulled", f'Successfully pulled image "{name}" in {time.monotonic() - began:.3f}s')
    return image


def _known(account_folder: str, order: shapes.Pull) -> list[caches.Cache]:
    return [caches.own(account_folder), *caches.shared(order["settings"])]
