"""Points the tests at another management cluster than the lab's. The hosts stay the lab's."""

import contextlib
import inspect
import re
from unittest import mock

from sluice.core import local_lab, shipped
from sluice.lab import hosts, kubectl, layout, services

OWN = layout.KUBECONFIG
# Only the lab's own cluster has processes to crash, a kubeadm worker, and a fixed kubelet address.
_OWN_PARTS = re.compile(r"services\.|cloud-workers|differential\.|worlds\.|in_cluster|10250")


@contextlib.contextmanager
def at(kubeconfig):
    with mock.patch.object(layout, "KUBECONFIG", kubeconfig):
        yield


def is_own():
    return layout.KUBECONFIG == OWN


def environment():
    """For `sluice`, which would not choose between the lab and a developer's own cluster."""
    return {"KUBECONFIG": str(layout.KUBECONFIG), local_lab.VARIABLE: local_lab.WORD}


def examples():
    folder = shipped.EXAMPLES
    files = [folder] if is_own() else [folder / "hpc.yaml", folder / "pod.yaml"]
    return [f"--filename={file}" for file in files]


def hand_over_hosts():
    """To a cluster that has Cluster API and Sluice, and can reach the lab's network."""
    with at(OWN):
        assert not kubectl.get("clusters")["items"], "Run `sluice lab down`, then `sluice lab up`."
        kubectl.run("delete", "hosts", "--all")
    kubectl.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team-b"}}])
    if not kubectl.get("hosts")["items"]:
        hosts.register(layout.DEFAULT_HOSTS)


def needs_own(test):
    """Whether its code, or a function of its file that it uses, names one of the lab's parts."""
    source = inspect.getsource(test.function)
    words = {*re.findall(r"\w+", source), *test.fixturenames}
    for name, value in vars(test.module).items():
        if name in words and callable(value) and value.__module__ == test.module.__name__:
            source += inspect.getsource(value)
    return bool(_OWN_PARTS.search(source))


def logs():
    return {
        name: services.log_file(name).read_text() for name in ("manager", "vkubelet") if is_own()
    }
