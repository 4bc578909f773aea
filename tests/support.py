"""What unit and end-to-end tests share."""

import contextlib
import pathlib
import socket
import subprocess

from capi_provider.bootstrap.keys import Keys
from sluice.core import pki
from slurm_bridge.protocol import wellknown
from slurm_bridge.runner import linux

ROOT = pathlib.Path(__file__).parents[1]


class Authority:
    """A cluster's authority, with the bridge's own files written into a folder."""

    def __init__(self, folder):
        authority = pki.new_authority("test")
        server = pki.issue(authority, "bridge", serves=[wellknown.SERVER_NAME])
        (folder / "ca.crt").write_text(authority.certificate)
        (folder / "tls.crt").write_text(server.certificate)
        (folder / "tls.key").write_text(server.key)
        self.identity = Keys(b"", authority).identity


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def merged(target, patch):
    """Apply a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    changed = {name: merged(target.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in (target | changed).items() if value is not None}


@contextlib.contextmanager
def own_network():
    """This thread, and all that it starts, gets a network that has only loopback."""
    clone_newnet = 0x40000000
    with pathlib.Path("/proc/thread-self/ns/net").open() as home:
        linux.unshare(clone_newnet)
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            linux.join(home.fileno())
