"""The logins in a pod's pull Secrets, and which of them match an image."""

import base64
import contextlib
import fnmatch
import json
import re

from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json
from slurm_bridge.runner.images import names
from slurm_bridge.runner.shapes import Login
from vkubelet.translation.inputs import Inputs

_CONFIG_KEYS = (".dockerconfigjson", ".dockercfg")


async def keyrings(pod: Json, inputs: Inputs) -> dict[str, list[tuple[str, Login]]]:
    """By Secret. One that is missing or garbled has none."""
    found: dict[str, list[tuple[str, Login]]] = {}
    for reference in pod["spec"].get("imagePullSecrets", []):
        name = reference.get("name", "")
        data = (await inputs.find(kinds.SECRET, name) or {}).get("data", {})
        configs = (base64.b64decode(data.get(key, "")) for key in _CONFIG_KEYS)
        found[name] = [entry for config in configs for entry in parse(config)]
    return found


def parse(config: bytes) -> list[tuple[str, Login]]:
    found = []
    with contextlib.suppress(ValueError, AttributeError, TypeError, RecursionError):
        document = json.loads(config)
        for place, entry in document.get("auths", document).items():
            login = (entry.get("username", ""), entry.get("password", ""))
            if entry.get("auth"):
                user, _, password = base64.b64decode(entry["auth"] + "==").decode().partition(":")
                login = (user, password)
            if all(isinstance(word, str) and word for word in login):
                found.append((_canonical(place), login))
    return found


def logins(ring: list[tuple[str, Login]], image: str) -> list[Login]:
    """The most specific first."""
    name = names.parse(image)
    ranked = sorted(ring, key=lambda entry: entry[0], reverse=True)
    fitting = (login for place, login in ranked if name and _covers(place, name.repository))
    return list(dict.fromkeys(fitting))


def _canonical(place: str) -> str:
    host, _, path = place.strip().rpartition("://")[2].partition("/")
    return f"{names.canonical_host(host)}/{re.sub('^v[12]/', '', path)}"


def _covers(place: str, name: str) -> bool:
    (pattern, _, prefix), (host, _, path) = place.partition("/"), name.partition("/")
    wanted, labels = re.split("[.:]", pattern), re.split("[.:]", host)
    same_shape = len(wanted) == len(labels) and pattern.count(":") == host.count(":")
    return same_shape and all(map(fnmatch.fnmatchcase, labels, wanted)) and path.startswith(prefix)
