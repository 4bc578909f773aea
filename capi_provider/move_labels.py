"""Labels what Sluice's resources refer to but do not own, so that `clusterctl move` takes it too.

An owner reference would do that as well, but would delete an admin's Secret along with a Host.
A finalizer keeps an SSH key's Secret while a claimed Host will need it for its cleaning.
"""

import collections
import functools

from capi_provider.controlplane import controllers
from sluice.core import names
from sluice.core.control.reconciling import Problem
from sluice.core.control.runtime import Runtime
from sluice.core.resources import bodies, kinds
from sluice.core.resources.controlplane import SlurmControlPlane
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.core.resources.sites import Site

# Neither Secrets nor other providers' templates are watched, and either may be replaced.
_RESYNC_SECONDS = 300
_MISSING_SECONDS = 10


class MoveLabeller:
    def __init__(self, runtime: Runtime) -> None:
        self._api = runtime.api
        self._planes = runtime.store(SlurmControlPlane.KIND)
        # How many resources refer to each Secret.
        self._users: collections.Counter[Key] = collections.Counter()
        # How many claimed Hosts log in with each.
        self._claims: collections.Counter[Key] = collections.Counter()
        self._secrets = runtime.queue("Secret", self._label_secret, concurrency=4)
        for kind in (Host.KIND, Site.KIND, SlurmControlPlane.KIND):
            runtime.store(kind).subscribe(functools.partial(self._count, kind))
        runtime.store(Host.KIND).subscribe(self._count_claims)
        templates = runtime.queue("Template", self._label_template, concurrency=1)
        runtime.watch(SlurmControlPlane.KIND, templates, lambda body: [Key.of(body)], _template_of)

    def _count(self, kind: Kind, old: Json | None, new: Json | None) -> None:
        before, after = (_secrets_of(kind, body) if body else set() for body in (old, new))
        self._users.subtract(before - after)
        self._users.update(after - before)
        for key in after - before:
            self._secrets.add(key)

    def _count_claims(self, old: Json | None, new: Json | None) -> None:
        before, after = (_key_in_use(body) if body else set() for body in (old, new))
        self._claims.subtract(before - after)
        self._claims.update(after - before)
        # Not for each claim of a pool that shares one key.
        for key in before ^ after:
            if self._claims[key] == (key in after):
                self._secrets.add(key)

    async def _label_secret(self, key: Key) -> float | None:
        secret = await self._api.find(kinds.SECRET, key)
        if secret and not await self._keep_while_claimed(secret):
            return _MISSING_SECONDS
        if self._users[key] <= 0:
            del self._users[key], self._claims[key]
            return None
        return await self._label(kinds.SECRET, secret) if secret else _MISSING_SECONDS

    async def _keep_while_claimed(self, secret: Json) -> bool:
        """Return whether the Secret is there to stay."""
        metadata, key = secret["metadata"], Key.of(secret)
        finalizers, deleting = metadata.get("finalizers", []), "deletionTimestamp" in metadata
        held, needed = names.FINALIZER in finalizers, self._claims[key] > 0
        # No finalizer can be added to what is being deleted.
        if held != needed and (held or not deleting):
            others = [name for name in finalizers if name != names.FINALIZER]
            patch = {"metadata": {"finalizers": [*others, names.FINALIZER] if needed else others}}
            await self._api.patch(kinds.SECRET, key, bodies.if_unchanged(secret, patch))
        return not deleting

    async def _label_template(self, key: Key) -> float | None:
        plane = self._planes.parse(SlurmControlPlane, key)
        if plane is None:
            return None
        try:
            made, template = await controllers.find_template(self._api, plane)
        except Problem:
            return _MISSING_SECONDS
        return await self._label(Kind(made.group, made.version, template["kind"]), template)

    async def _label(self, kind: Kind, body: Json) -> float:
        metadata = body["metadata"]
        # What has an owner moves with it or not at all.
        if names.MOVE_LABEL not in metadata.get("labels", {}) and "ownerReferences" not in metadata:
            patch = {"metadata": {"labels": {names.MOVE_LABEL: ""}}}
            await self._api.patch(kind, Key.of(body), patch)
        return _RESYNC_SECONDS


def _secrets_of(kind: Kind, body: Json) -> set[Key]:
    spec = body.get("spec", {})
    if kind == Host.KIND:
        references = [spec["sshKeySecretRef"], spec.get("power", {}).get("credentialsSecretRef")]
    elif kind == Site.KIND:
        key = spec.get("machines", {}).get("sshKeySecretRef")
        references = [key, spec.get("credentialsSecretRef")]
    else:
        database = spec.get("accounting", {}).get("externalDatabase", {})
        references = [database.get("credentialsSecretRef")]
    return {Key.of(body).sibling(reference["name"]) for reference in references if reference}


def _key_in_use(host: Json) -> set[Key]:
    spec = host.get("spec", {})
    return {Key.of(host).sibling(spec["sshKeySecretRef"]["name"])} if "claim" in spec else set()


def _template_of(plane: Json) -> object:
    return plane["spec"]["machineTemplate"]["spec"]["infrastructureRef"]
