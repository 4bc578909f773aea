"""Image names, and the logins in a pod's pull Secrets that match them."""

import base64
import contextlib
import fnmatch
import json
import re

from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json
from vkubelet.translation.inputs import Inputs

Login = tuple[str, str]

_LABEL = r"[a-zA-Z0-9](?:[-a-zA-Z0-9]*[a-zA-Z0-9])?"
_HOST = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[a-fA-F0-9:]+\])(?::\d+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?P<name>(?:{_HOST}/)?{_PART}(?:/{_PART})*)(?::\w[-.\w]{{0,127}})?(?:@\w+:[0-9a-f]{{32,}})?",
    re.ASCII,
)
_CONFIG_KEYS = (".dockerconfigjson", ".dockercfg")
_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")


def repository(image: str) -> str | None:
    """HOST/PATH, or None for what is no image's name."""
    found = _REFERENCE.fullmatch(image) if len(image) <= 512 else None
    if found is None:
        return None
    first, slash, _ = found["name"].partition("/")
    if slash and (set(first) & set(".:") or first == "localhost" or first != first.lower()):
        return _canonical(found["name"])
    return f"{_HUB}/{'' if slash else 'library/'}{found['name']}"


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
    name = repository(image)
    ranked = sorted(ring, key=lambda entry: entry[0], reverse=True)
    return list(dict.fromkeys(login for place, login in ranked if name and _covers(place, name)))


def _canonical(place: str) -> str:
    host, _, path = place.strip().rpartition("://")[2].partition("/")
    host = _HUB if host.lower() in _HUB_ALIASES else host.lower()
    return f"{host}/{re.sub('^v[12]/', '', path)}"


def _covers(place: str, name: str) -> bool:
    (pattern, _, prefix), (host, _, path) = place.partition("/"), name.partition("/")
    wanted, labels = re.split("[.:]", pattern), re.split("[.:]", host)
    same_shape = len(wanted) == len(labels) and pattern.count(":") == host.count(":")
    return same_shape and all(map(fnmatch.fnmatchcase, labels, wanted)) and path.startswith(prefix)
