"""Points the tests at another management cluster than the lab's. The hosts stay the lab's."""

import contextlib
from unittest import mock

from sluice.core import local_lab
from sluice.lab import layout


@contextlib.contextmanager
def at(kubeconfig):
    with mock.patch.object(layout, "KUBECONFIG", kubeconfig):
        yield


def environment():
    """For `sluice`, which would not choose between the lab and a developer's own cluster."""
    return {"KUBECONFIG": str(layout.KUBECONFIG), local_lab.VARIABLE: local_lab.WORD}
