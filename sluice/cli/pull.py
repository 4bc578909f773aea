"""`sluice pull`."""

import asyncio
import time
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, tables
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.runner.images import names as image_names

if TYPE_CHECKING:
    from sluice.core.kube.client import Client

_LOOK_SECONDS = 0.1
_SILENCE_SECONDS = 60
# What the strictest of the Pod Security Standards, and a ResourceQuota, ask of a container.
ADMISSIBLE = {
    "resources": {"limits": {"cpu": "1m", "memory": "64Mi"}},
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}


def pull(
    images: Annotated[list[str], typer.Argument(help="[REGISTRY/]NAME[:TAG], as in a pod.")],
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Pull for this namespace's account.")
    ] = "default",
    account: Annotated[
        str | None, typer.Option(help="Or for this one, which you may use there.")
    ] = None,
    secret: Annotated[list[str] | None, typer.Option(help="A pull Secret there.")] = None,
    partition: Annotated[
        str | None, typer.Option(help="For its nodes' architectures. By default, the usual one.")
    ] = None,
    bridge: Annotated[str | None, typer.Option(help="A SlurmBridge, if there are several.")] = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Bring images into the cache on Slurm, so that pods need not wait for them."""
    for image in images:
        if not image_names.parse(image):
            advice = "Give [REGISTRY/]NAME[:TAG] in lower case."
            raise SluiceError(f"{image[:200]!r} is not an image's name. {advice}")
    selector = {names.PARTITION_LABEL: partition, names.BRIDGE_LABEL: bridge}
    notes = {names.PULL_ONLY_ANNOTATION: "true", names.ACCOUNT_ANNOTATION: account}
    pod = {
        "metadata": {"generateName": "pull-", "namespace": namespace, "annotations": _set(notes)},
        "spec": {
            "runtimeClassName": names.RUNTIME_CLASS,
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "nodeSelector": _set(selector),
            "imagePullSecrets": [{"name": name} for name in secret or ()],
            "containers": [
                {"name": f"image-{number}", "image": image, "imagePullPolicy": "Always"}
                | ADMISSIBLE
                for number, image in enumerate(images, 1)
            ],
        },
    }
    options.with_api(kubeconfig, lambda api: _follow(api, pod))
    for image in images:
        print(f"{image} is in the cache.")


def _set(fields: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value}


async def _follow(api: "Client", wanted: Json) -> None:
    """Through a pod, so that the caller needs no more rights than for any other."""
    pod, told = await api.create(kinds.POD, wanted), ""
    give_up = time.monotonic() + _SILENCE_SECONDS
    try:
        while pod["status"]["phase"] != "Succeeded":
            if failure := _failure(pod):
                raise SluiceError(tables.printable(failure))
            news = bodies.condition(pod, names.SUBMITTED_CONDITION).get("message", "")
            if not news and time.monotonic() > give_up:
                raise SluiceError("No virtual kubelet has taken the pull on. Run `sluice doctor`.")
            if news != told:
                print(tables.printable(told := news), flush=True)
            await asyncio.sleep(_LOOK_SECONDS)
            pod = await api.get(kinds.POD, Key.of(pod))
    finally:
        await api.delete(kinds.POD, Key.of(pod), uid=pod["metadata"]["uid"], grace_seconds=0)


def _failure(pod: Json) -> str:
    status, placed = pod["status"], bodies.condition(pod, "PodScheduled")
    if placed.get("reason") == "Unschedulable":
        return f"No partition fits. Check --partition and --bridge. {placed['message']}"
    waits = (item["state"].get("waiting", {}) for item in status.get("containerStatuses", []))
    found = (wait["message"] for wait in waits if "message" in wait)
    return str(status["message"] if status["phase"] == "Failed" else next(found, ""))
