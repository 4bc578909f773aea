"""Changes one taint of a kubelet's Node, and keeps everyone else's."""

from collections.abc import Callable

from sluice.core.kube.client import Client, Conflict, NotFound
from sluice.core.resources import bodies, kinds
from sluice.core.resources.kinds import Json, Key

_ATTEMPTS = 3


async def add(api: Client, node: str, taint: Json) -> Json | None:
    """It replaces one with the same key and effect, as a Node cannot have both."""

    def with_it(taints: list[Json]) -> list[Json]:
        others = [t for t in taints if (t["key"], t["effect"]) != (taint["key"], taint["effect"])]
        return taints if taint in taints else [*others, taint]

    return await _change(api, node, with_it)


async def remove(api: Client, node: str, taint: Json) -> Json | None:
    return await _change(api, node, lambda taints: [item for item in taints if item != taint])


async def _change(api: Client, name: str, edit: Callable[[list[Json]], list[Json]]) -> Json | None:
    """Return the Node if it was changed."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            node = await api.get(kinds.NODE, Key("", name))
            taints = node["spec"].get("taints", [])
            if (wanted := edit(taints)) == taints:
                break
            # Taints are one list, so the version guards those that others have just added.
            patch = bodies.if_unchanged(node, {"spec": {"taints": wanted}})
            return await api.patch(kinds.NODE, Key.of(node), patch)
        except NotFound:
            break
        except Conflict:
            if not attempts_left:
                raise
    return None
