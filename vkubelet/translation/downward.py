"""The downward API: what a pod can be told about itself."""

import math
import re

from sluice.core.resources.kinds import Json
from slurm_bridge.runner import shapes
from vkubelet.translation import sizes
from vkubelet.translation.inputs import Missing

_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
_ESCAPES = {c: f"\\{e}" for c, e in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}


def value(pod: Json, source: Json, container: str = "") -> shapes.Value:
    if "fieldRef" in source:
        return _field(pod, source["fieldRef"]["fieldPath"])
    reference = source["resourceFieldRef"]
    return _resource(pod["spec"], reference.get("containerName") or container, reference)


def _field(pod: Json, path: str) -> shapes.Value:
    part, _, name = path.partition(".")
    if part == "status":  # Only the pod's and the host's addresses can be asked for.
        return {"fact": "address", "ofNode": name.startswith("host")}
    if found := _SUBSCRIPT.fullmatch(path):
        return {"text": pod["metadata"].get(found[1], {}).get(found[2], "")}
    if name in ("labels", "annotations"):
        pairs = sorted(pod["metadata"].get(name, {}).items())
        return {"text": "\n".join(f'{key}="{"".join(map(_quoted, text))}"' for key, text in pairs)}
    return {"text": pod[part].get("nodeName" if name == "host" else name, "")}


def _resource(spec: Json, name: str, reference: Json) -> shapes.Value:
    everyone = [*spec["containers"], *spec.get("initContainers", [])]
    container = next((item for item in everyone if item["name"] == name), None)
    if container is None:
        raise Missing(f"container {name} not found")
    side, _, resource = reference["resource"].partition(".")
    divisor = sizes.quantity(reference.get("divisor", "0")) or 1
    amount = sizes.stated(container, side, resource)
    if side == "limits" and resource in ("cpu", "memory"):
        amount = amount or sizes.stated(spec, side, resource)
        # A kubelet says what its node has. Here the job's allocation is all that there is.
        if not amount:
            return {"fact": resource, "divisor": divisor}
    return {"text": str(math.ceil(round(amount * 1000) / round(divisor * 1000)))}


def _quoted(character: str) -> str:
    """As Go's %q writes it."""
    code = ord(character)
    if character in _ESCAPES or character.isprintable():
        return _ESCAPES.get(character, character)
    return (
        f"\\x{code:02x}" if code < 128 else f"\\u{code:04x}" if code < 65536 else f"\\U{code:08x}"
    )
