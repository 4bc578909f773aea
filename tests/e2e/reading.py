"""`kubectl get`, without the process for its usual forms, so that a test can look often."""

import argparse
import functools
import json
import urllib.parse

from sluice.lab import kubectl
from tests.e2e import api

_DISCOVERY = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
_WORDS = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
_WORDS.add_argument("name", nargs="?", default="")
_WORDS.add_argument("-n", "--namespace", default="default")
_WORDS.add_argument("-l", "--selector", default="")
_WORDS.add_argument("--field-selector", default="")


@functools.cache
def _folders():
    """By singular and plural. As with kubectl, the first group and version to have a name win."""
    found = {}
    for root in ("/api", "/apis"):
        for group in json.loads(api.raw("GET", root, headers=_DISCOVERY).data)["items"]:
            for version in group["versions"]:
                base = "/".join(filter(None, (root, group["metadata"].get("name"))))
                for item in version["resources"]:
                    scope = "namespaces/{}/" if item["scope"] == "Namespaced" else ""
                    folder = f"{base}/{version['version']}/{scope}{item['resource']}"
                    for name in (item["resource"], item["singularResource"]):
                        found.setdefault(name, folder)
    return found


def get(kind, *words):
    options, others = _WORDS.parse_known_args(words)
    if others or kind not in _folders():
        return kubectl.get(kind, *words)
    folder = _folders()[kind].format(options.namespace)
    if options.name:
        return api.request("GET", f"{folder}/{options.name}")
    query = {"labelSelector": options.selector, "fieldSelector": options.field_selector}
    return api.request("GET", f"{folder}?{urllib.parse.urlencode(query)}")
