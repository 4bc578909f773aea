"""What `sluice explain` knows of the cluster that a pod would meet: here, only what files say."""

import base64
import copy
import dataclasses

from sluice.core import clock, names
from sluice.core.resources import kinds, selectors
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.core.resources.pods import PodPolicy
from vkubelet.admission import opting
from vkubelet.mapping.manifests import Workload

# Stands for each name and uid that the API server would make up.
UNMADE = "explained"
_CONTAINER = {
    "image": UNMADE,
    "imagePullPolicy": "IfNotPresent",
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
_HOOK: Json = opting.HOOK


class Surroundings:
    def __init__(self, bodies: list[Json], namespace: str, policy: PodPolicy | None) -> None:
        """`namespace` is that of the objects which name none."""
        self.namespace, self._bodies, self._policy = namespace, bodies, policy

    async def items(self, kind: Kind, namespace: str = "") -> list[Json]:
        return [
            body
            for body in self._bodies
            if body["kind"] == kind.name
            and namespace in ("", body.get("metadata", {}).get("namespace", self.namespace))
        ]

    async def find(self, kind: Kind, key: Key) -> Json | None:
        found = await Surroundings.items(self, kind, key.namespace)
        named = (body for body in found if body.get("metadata", {}).get("name") == key.name)
        return next(map(_as_stored, named), None)

    def sees_all(self, kind: Kind) -> bool:
        """Whether one that cannot be found is really missing."""
        return False

    async def policy(self, node: Json | None) -> PodPolicy | None:
        """That of the Node's SlurmBridge, if it is known."""
        return self._policy

    async def admit(self, workload: Workload, warnings: list[str]) -> Json:
        """The pod as the API server would store it, as far as the translation needs that."""
        pod = draft(workload)
        metadata, spec = pod["metadata"], pod["spec"]
        metadata |= {"name": UNMADE, "uid": UNMADE, "creationTimestamp": clock.now()}
        pod["spec"] = spec = {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30} | spec
        for group in spec.keys() & {"containers", "initContainers"}:
            spec[group] = list(map(_with_defaults, spec[group]))
        for volume in spec.get("volumes", []):
            for source in volume.get("projected", {}).get("sources", []):
                source.get("serviceAccountToken", {}).setdefault("expirationSeconds", 3600)
        # The webhook has this as an expression, which only an API server can work out.
        pinned = "nodeName" in spec or any(x["kind"] == "DaemonSet" for x in workload.owners)
        willing = selectors.selects(_HOOK["objectSelector"], metadata.get("labels", {}))
        if willing and not pinned and await self.has_opted_in(metadata["namespace"]):
            spec.setdefault("runtimeClassName", names.RUNTIME_CLASS)
        return pod

    async def has_opted_in(self, namespace: str) -> bool:
        return opts_in(await self.find(kinds.NAMESPACE, Key("", namespace)))


@dataclasses.dataclass
class PodInputs:
    """For the translation of one pod."""

    around: Surroundings
    namespace: str
    # The objects that were not found, by name.
    lacking: dict[str, Kind] = dataclasses.field(default_factory=dict)

    async def find(self, kind: Kind, name: str) -> Json | None:
        key = Key(self.namespace if kind.namespaced else "", name)
        body = await self.around.find(kind, key) if kinds.can_ask_for(name) else None
        if body is None:
            self.lacking[name] = kind
        return body

    async def token(self, audience: str, seconds: int) -> str:
        return ""

    async def services(self) -> list[Json]:
        return []

    async def api_server(self) -> None:
        return None


def opts_in(namespace: Json | None) -> bool:
    metadata = namespace["metadata"] if namespace else {}
    labels = metadata.get("labels", {}) | {"kubernetes.io/metadata.name": metadata.get("name")}
    return selectors.selects(_HOOK["namespaceSelector"], labels)


def draft(workload: Workload) -> Json:
    """The pod as its controller would send it."""
    pod = copy.deepcopy(workload.pod)
    for owner in workload.owners:
        for claim in owner["spec"].get("volumeClaimTemplates", []):
            name = claim["metadata"]["name"]
            others = [x for x in pod["spec"].get("volumes", []) if x["name"] != name]
            source = {"claimName": f"{name}-{owner['metadata'].get('name', UNMADE)}-0"}
            pod["spec"]["volumes"] = [*others, {"name": name, "persistentVolumeClaim": source}]
    return pod


def _with_defaults(container: Json) -> Json:
    resources = container.get("resources", {})
    requests = resources.get("limits", {}) | resources.get("requests", {})
    return _CONTAINER | container | {"resources": resources | {"requests": requests}}


def _as_stored(body: Json) -> Json:
    """A claim that names its volume counts as bound to it."""
    body = copy.deepcopy(body)
    body["metadata"]["uid"] = UNMADE
    if body["kind"] == kinds.SECRET.name:
        for key, text in body.get("stringData", {}).items():
            body.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()
    elif body["kind"] == kinds.VOLUME_CLAIM.name and "volumeName" in body["spec"]:
        body["status"] = {"phase": "Bound"}
    elif body["kind"] == kinds.PERSISTENT_VOLUME.name:
        body["spec"]["claimRef"] = {"uid": UNMADE}
    return body
