"""Compares the CRDs, the RuntimeClass and the accounts' rights with what this release ships."""

import asyncio
import itertools
from collections.abc import Iterator

import yaml

from sluice.core import names, shipped
from sluice.core.kube.client import Client
from sluice.core.resources import crds, kinds
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.doctor.findings import Check, Finding, some

REINSTALL = "Install or upgrade Sluice with this release's manifests."
CLUSTER_API = (kinds.CLUSTER, kinds.MACHINE, kinds.MACHINE_DEPLOYMENT, kinds.DRAIN_RULE)
OUTAGE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_SHIPPED_NAMESPACE = "sluice-system"


async def definition(check: Check, api: Client, kind: Kind) -> list[Finding]:
    remedy = "Install Cluster API 1.11 or later." if kind in CLUSTER_API else REINSTALL
    found = await api.find(kinds.CRD, Key("", f"{kind.plural}.{kind.group}"))
    if found is None:
        return [check.failed("Its CRD is missing.", remedy)]
    served = {item["name"]: item for item in found["spec"]["versions"] if item["served"]}
    if kind.version not in served:
        return [check.failed(f"{kind.version} is not among its versions: {some(served)}.", remedy)]
    for model in (model for model in crds.MODELS if kind == model.KIND):
        wanted = set(
            _fields(crds.definition(model)["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
        )
        present = set(_fields(served[kind.version]["schema"]["openAPIV3Schema"]))
        if lacking := _outermost(wanted - present):
            return [
                check.failed(f"Its CRD is older than this release, and drops {lacking}.", remedy)
            ]
        if unknown := _outermost(present - wanted):
            problem = f"Its CRD has {unknown}, which this release does not know."
            return [check.warning(problem, "Use the same release of `sluice` as the cluster has.")]
    return []


async def runtime_class(check: Check, api: Client) -> list[Finding]:
    found = await api.find(kinds.RUNTIME_CLASS, Key("", names.RUNTIME_CLASS))
    if found is None:
        return [check.failed("It is missing, so no pod can ask for Slurm.", REINSTALL)]
    if not outlasts_outage(found.get("scheduling", {}).get("tolerations", [])):
        problem = "Its pods are evicted, and their jobs cancelled, if the virtual kubelet is away."
        return [check.failed(problem, REINSTALL)]
    return []


def outlasts_outage(tolerations: list[Json]) -> bool:
    """The taint manager goes by the first toleration that fits."""

    def for_ever(taint: str) -> bool:
        for item in tolerations:
            fits = item.get("key", "") in ("", taint) and not item.get("value")
            if fits and item.get("effect", "") in ("", "NoExecute"):
                return "tolerationSeconds" not in item
        return False

    return all(map(for_ever, OUTAGE_TAINTS))


async def rights(check: Check, api: Client, account: Key) -> list[Finding]:
    if await api.find(kinds.SERVICE_ACCOUNT, account) is None:
        return [check.failed("It is missing.", f"{REINSTALL} Or pass --system-namespace.")]
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{account.namespace}"]
    caller = {
        "user": f"system:serviceaccount:{account.namespace}:{account.name}",
        "groups": [*groups, "system:authenticated"],
    }
    wishes = list(_shipped_rights(account))
    reviews = await asyncio.gather(
        *(
            api.create(kinds.ACCESS_REVIEW, {"spec": caller | {"resourceAttributes": wish}})
            for wish in wishes
        )
    )
    denied = [
        f"{wish['verb']} {wish['resource']}/{wish['subresource']}".rstrip("/")
        for wish, review in zip(wishes, reviews, strict=True)
        if not review["status"]["allowed"]
    ]
    return [check.failed(f"It may not {some(denied)}.", REINSTALL)] if denied else []


def _shipped_rights(account: Key) -> Iterator[Json]:
    folder = shipped.CONFIG / "rbac"
    files = (yaml.safe_load_all(file.read_text()) for file in sorted(folder.glob("*.yaml")))
    objects = list(filter(None, itertools.chain.from_iterable(files)))
    roles = {
        (item["kind"], item["metadata"]["name"]): item["rules"]
        for item in objects
        if "rules" in item
    }
    for binding in objects:
        if account.name in (subject["name"] for subject in binding.get("subjects", [])):
            namespace = binding["metadata"].get("namespace", "")
            namespace = account.namespace if namespace == _SHIPPED_NAMESPACE else namespace
            for rule in roles.get((binding["roleRef"]["kind"], binding["roleRef"]["name"]), []):
                yield from _wishes(rule, namespace)


def _wishes(rule: Json, namespace: str) -> Iterator[Json]:
    axes = (rule.get("apiGroups", []), rule.get("resources", []), rule["verbs"])
    for group, path, verb, name in itertools.product(*axes, rule.get("resourceNames", [""])):
        resource, _, subresource = path.partition("/")
        what = {"group": group, "resource": resource, "subresource": subresource, "name": name}
        yield {**what, "verb": verb, "namespace": namespace}


def _fields(schema: Json, path: str = "") -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _fields(field, f"{path}.{name}")
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from _fields(inner, path)


def _outermost(paths: set[str]) -> str:
    return some(path[1:] for path in paths if path.rpartition(".")[0] not in paths)
