"""Requests straight to the lab's API server, where a kubectl for each would be too slow."""

import contextlib
import functools
import json
import threading

import urllib3

from sluice.core.errors import SluiceError
from sluice.core.kube.credentials import Credentials
from sluice.lab import layout

# The official client writes a kubeconfig's certificates to files, which threads must not race for.
_CONNECTING = threading.Lock()


@functools.cache
def _connection(kubeconfig):
    credentials = Credentials(kubeconfig)
    pool = urllib3.PoolManager(ssl_context=credentials.ssl_context(), maxsize=32, retries=False)
    return pool, credentials.server


def raw(method, path, body=None, **options):
    with _CONNECTING:
        pool, server = _connection(layout.KUBECONFIG)
    try:
        response = pool.request(method, server + path, json=body, timeout=120, **options)
    except urllib3.exceptions.HTTPError as error:
        raise SluiceError(str(error)) from error
    if response.status >= 400:
        raise SluiceError(f"{response.status} {response.data.decode(errors='replace')}")
    return response


def request(method, path, body=None):
    return json.loads(raw(method, path, body).data)


def path(namespace, plural, name=""):
    return f"/api/v1/namespaces/{namespace}/{plural}/{name}".rstrip("/")


def create(namespace, body):
    return request("POST", path(namespace, f"{body['kind'].lower()}s"), body)


def pod(namespace, name):
    return request("GET", path(namespace, "pods", name))


def delete_pod(namespace, name, grace=1):
    request("DELETE", f"{path(namespace, 'pods', name)}?gracePeriodSeconds={grace}")


def log(namespace, name, query=""):
    return raw("GET", f"{path(namespace, 'pods', name)}/log?{query}").data


@contextlib.contextmanager
def watched(namespace, plural):
    """The objects by name, kept up to date by a watch. Deleted ones stay."""
    found, done = {}, threading.Event()

    def follow():
        query = ""
        # Short watches, each from where the last ended, so that the thread ends soon after `done`.
        while not done.is_set():
            url = f"{path(namespace, plural)}?watch=true&timeoutSeconds=5{query}"
            for news in map(json.loads, raw("GET", url, preload_content=False)):
                if news["type"] == "ERROR":
                    query = ""
                    break
                metadata = news["object"]["metadata"]
                found[metadata["name"]] = news["object"]
                query = f"&resourceVersion={metadata['resourceVersion']}"

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield found
    finally:
        done.set()
