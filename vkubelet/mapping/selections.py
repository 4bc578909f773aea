"""What a pod's node selector and required affinity ask of the nodes within a partition.

A partition's Node has a label for each feature that any of its nodes has. So the scheduler finds
the partition, and Slurm must then find the node. A label that must be absent needs nothing more.
"""

from typing import NamedTuple

from sluice.core import names
from sluice.core.resources import scheduling, selectors
from sluice.core.resources.kinds import Json
from slurm_bridge.protocol import wellknown
from slurm_bridge.runner.images.names import ARCHITECTURES
from vkubelet.mapping import architectures
from vkubelet.translation.inputs import Refusal

_MAX_ALTERNATIVES = 64


class Selection(NamedTuple):
    # A node must have all the features of one of these. Empty, if any node will do.
    alternatives: list[list[str]]
    gpu_type: str
    # The pod has had a say in its partition.
    steers: bool
    # A node must be one of these, by uname's names. Empty, if any will do.
    machines: tuple[str, ...]


def demands(spec: Json) -> tuple[list[Json], list[Json]]:
    """The selector as expressions that must all hold, and the terms of which one must."""
    fixed = [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in spec.get("nodeSelector", {}).items()
    ]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return fixed, [term for term in required.get("nodeSelectorTerms", []) if any(term.values())]


def read(spec: Json, node: Json | None) -> Selection:
    """`node` is the one that the pod is bound to. Terms that it does not meet are left out."""
    fixed, terms = demands(spec)
    met = [term for term in terms if node is None or _meets(node, term)] or terms or [{}]
    choices = [fixed + term.get("matchExpressions", []) for term in met]
    features = [_features(choice) for choice in choices]
    types = {tuple(_demanded(choice, names.GPU_TYPE_LABEL_PREFIX)) for choice in choices}
    if len(types) > 1 or len(gpu_types := types.pop()) > 1:
        advice = "Select one, or select the nodes by their features."
        raise Refusal("InvalidOption", f"Slurm takes one GPU type for a job. {advice}")
    keys = {item["key"] for item in fixed} - {names.NODE_ROLE_LABEL, architectures.OS_LABEL}
    alternatives = features if all(features) else []
    return Selection(alternatives, "".join(gpu_types), bool(terms or keys), _machines(choices))


def constraint(alternatives: list[list[str]], also: str = "") -> str:
    """Slurm allows one level of brackets, so `also` is multiplied in."""
    if set(also) & set("()[]*") or ("|" in also and set(also) & set("&,")):
        message = f"The constraint {also} cannot be combined with the pod's selected features."
        raise Refusal("InvalidOption", f"{message} Put them all in the annotation.")
    others = [part.replace(",", "&").split("&") for part in also.split("|")] if also else [[]]
    if len(alternatives) * len(others) > _MAX_ALTERNATIVES:
        message = f"The pod's features have over {_MAX_ALTERNATIVES} alternatives."
        raise Refusal("InvalidOption", f"{message} Give those nodes a feature in common.")
    joined = ("&".join(dict.fromkeys(one + other)) for one in alternatives for other in others)
    terms = list(dict.fromkeys(joined))
    return "|".join(f"({term})" if "&" in term and len(terms) > 1 else term for term in terms)


def label_of(feature: str) -> str:
    """A profile's features have the labels that they have on a kubelet's Node."""
    if feature.startswith(wellknown.SITE_FEATURE):
        return names.SITE_LABEL_PREFIX + feature.removeprefix(wellknown.SITE_FEATURE)
    if feature.startswith(wellknown.PROFILE_FEATURE):
        return names.PROFILE_PREFIX + feature.removeprefix(wellknown.PROFILE_FEATURE)
    return names.FEATURE_LABEL_PREFIX + feature


def _features(expressions: list[Json]) -> list[str]:
    words = _demanded(expressions, names.PROFILE_PREFIX)
    own = _demanded(expressions, names.FEATURE_LABEL_PREFIX)
    sites = (wellknown.SITE_FEATURE + x for x in _demanded(expressions, names.SITE_LABEL_PREFIX))
    return [*own, *(wellknown.PROFILE_FEATURE + word for word in words), *sites]


def _machines(choices: list[list[Json]]) -> tuple[str, ...]:
    """Slurm may go by any of the choices, so if it can, a machine must suit them all."""
    label, names_ = architectures.LABEL, ARCHITECTURES
    suited = []
    for choice in choices:
        if wishes := [item for item in choice if item["key"] == label]:
            suited.append(
                {m for m in names_ if all(selectors.holds(x, {label: names_[m]}) for x in wishes)}
            )
    if not suited:
        return ()
    return tuple(sorted(set.intersection(*suited) or set.union(*suited)))


def _demanded(expressions: list[Json], prefix: str) -> list[str]:
    keys = (item["key"] for item in expressions if item["operator"] in ("In", "Exists"))
    return sorted({key.removeprefix(prefix) for key in keys if key.startswith(prefix)})


def _meets(node: Json, term: Json) -> bool:
    metadata = node["metadata"]
    return scheduling.meets(term, metadata["name"], metadata.get("labels", {}))
