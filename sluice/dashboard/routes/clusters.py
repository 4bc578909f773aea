"""Creates a Slurm cluster from clusterctl's template, scales groups, and switches mirrors on."""

import re
from typing import Annotated, Any

import yaml
from pydantic import Field

from sluice.core import names, shipped
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import base, kinds
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.dashboard.guards import Refusal
from sluice.dashboard.routes.calls import Call, Form
from sluice.moves import snapshots
from vkubelet.mapping import dialect

Replicas = Annotated[int, Field(ge=0, le=100_000)]
_VARIABLE = re.compile(r"\$\{(\w+)(?::=[^}]*)?\}")


class NewCluster(Form):
    name: Annotated[str, Field(pattern=r"^[a-z]([-a-z0-9]*[a-z0-9])?$", max_length=40)]
    controllers: Annotated[int, Field(ge=1, le=2)] = 1
    workers: Replicas
    shared_folder: base.AbsolutePath
    account: base.UnixName
    host_labels: Annotated[str, Field(max_length=2000)] = ""
    """As rack=a, gpu=yes."""


class Scaling(Form):
    replicas: Replicas
    seen: Replicas
    """What the visitor saw. A move or a Balancer may have changed it since."""


class Mirroring(Form):
    namespace: base.ObjectName


def manifests(template: str, form: NewCluster, namespace: str) -> list[Json]:
    """The variables are filled in after parsing, so that no value can become YAML."""
    values: Json = {
        "CLUSTER_NAME": form.name,
        "NAMESPACE": namespace,
        "CONTROL_PLANE_MACHINE_COUNT": form.controllers,
        "WORKER_MACHINE_COUNT": str(form.workers),
        "SHARED_DIR": form.shared_folder,
        "POD_ACCOUNT": form.account,
        "HOST_LABELS": _labels(form.host_labels),
    }

    def filled(part: Any) -> Any:
        if isinstance(part, dict):
            return {filled(key): filled(value) for key, value in part.items()}
        if isinstance(part, list):
            return list(map(filled, part))
        if not isinstance(part, str):
            return part
        whole = _VARIABLE.fullmatch(part)
        return values[whole[1]] if whole else _VARIABLE.sub(lambda name: values[name[1]], part)

    found: list[Json] = filled(list(yaml.safe_load_all(template)))
    for body in found:
        body["metadata"]["namespace"] = namespace
    return found


async def preview(call: Call) -> Json:
    bodies, refusal = await _manifests(call), None
    try:
        await _rehearse(call.api, bodies)
    except ApiError as error:
        refusal = str(error)
    return {"manifests": dialect.dump(bodies), "refusal": refusal}


async def create(call: Call) -> Json:
    bodies = await _manifests(call)
    await _rehearse(call.api, bodies)
    made: list[Json] = []
    try:
        # No Host is claimed until there is a Cluster, so up to then all can be taken back.
        for body in sorted(bodies, key=lambda body: body["kind"] == kinds.CLUSTER.name):
            made.append(await call.api.create(_kind(body), body))
    except ApiError as error:
        # With no answer, the Cluster may have been made, and would need the rest.
        left = await _take_back(call.api, made) if error.status else made
        listed = ", ".join(f"{body['kind']} {Key.of(body).name}" for body in left)
        outcome = f"Check these with kubectl: {listed}." if left else "Nothing was kept."
        raise ApiError(error.status, f"{error}. {outcome}") from error
    return {}


async def scale(call: Call) -> Json:
    form, kind = await call.form(Scaling), kinds.MACHINE_DEPLOYMENT
    group = await call.api.get(kind, call.key)
    if objection := snapshots.sized_by_another(group):
        raise SluiceError(objection)
    if (now := group["spec"].get("replicas", 0)) != form.seen:
        raise Refusal(409, f"{call.key.name} has just been scaled to {now}. Look, and try again.")
    # Not the resourceVersion, which every change of the status moves. A Scale leaves out a zero.
    steps = [
        {"op": "test", "path": "/spec/replicas", "value": now or None},
        {"op": "add", "path": "/spec/replicas", "value": form.replicas},
    ]
    path = kind.path(*call.key, "scale")
    await call.api.fetch("PATCH", path, steps, content_type="application/json-patch+json")
    return {}


async def mirror(call: Call) -> Json:
    spec = {"mirror": (await call.form(Mirroring)).to_json()}
    await call.api.patch(SlurmBridge.KIND, call.key, {"spec": spec})
    return {}


async def _manifests(call: Call) -> list[Json]:
    template = (shipped.CONFIG / "templates/cluster-template.yaml").read_text()
    return manifests(template, await call.form(NewCluster), call.settings.namespace)


async def _rehearse(api: Client, bodies: list[Json]) -> None:
    for body in bodies:
        path = _kind(body).path(Key.of(body).namespace)
        await api.request("POST", path, body, query={"dryRun": "All"})


async def _take_back(api: Client, made: list[Json]) -> list[Json]:
    """Return what is left."""
    left = []
    for body in reversed(made):
        try:
            await api.delete(_kind(body), Key.of(body), uid=body["metadata"]["uid"])
        except ApiError:
            left.append(body)
    return left


def _kind(body: Json) -> Kind:
    group, _, version = body["apiVersion"].rpartition("/")
    return Kind(group, version, body["kind"])


def _labels(text: str) -> dict[str, str]:
    found = {}
    for item in filter(None, map(str.strip, text.split(","))):
        key, _, value = (part.strip() for part in item.partition("="))
        if not (names.is_label_text(key.rpartition("/")[2]) and names.is_label_text(value)):
            raise SluiceError(f"Correct the host labels: {item[:60]!r} is not such as rack=a.")
        found[key] = value
    return found
