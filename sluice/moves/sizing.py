"""Gives a MachineDeployment its first size from an annotation.

A manifest with `replicas` would undo every move each time that it is applied.
"""

import re

from sluice.core import names
from sluice.core.control.runtime import Runtime
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key

# What Cluster API fills in.
_DEFAULT_REPLICAS = 1


class Sizer:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._groups = runtime, runtime.store(kinds.MACHINE_DEPLOYMENT)
        queue = runtime.queue("Size", self._reconcile)
        runtime.watch(kinds.MACHINE_DEPLOYMENT, queue, lambda group: [Key.of(group)])

    async def _reconcile(self, key: Key) -> None:
        group = self._groups.get(key)
        ours = group and self._runtime.scope.covers_labels(group["metadata"].get("labels", {}))
        if group and ours and (patch := changes(group)):
            await self._runtime.api.patch(kinds.MACHINE_DEPLOYMENT, key, patch)


def changes(group: Json) -> Json:
    """One patch sets the size and records that, so a crash can repeat neither."""
    notes = group["metadata"].get("annotations", {})
    wanted, applied = notes.get(names.SIZE_ANNOTATION, ""), notes.get(names.SIZED_ANNOTATION)
    if wanted == applied or not re.fullmatch("[0-9]{1,6}", wanted):
        return {}
    note = {names.SIZED_ANNOTATION: wanted}
    patch = bodies.if_unchanged(group, {"metadata": {"annotations": note}})
    # A group that was sized before it got the annotation keeps its size.
    if applied is None and group["spec"].get("replicas", _DEFAULT_REPLICAS) != _DEFAULT_REPLICAS:
        return patch
    return patch | {"spec": {"replicas": int(wanted)}}
