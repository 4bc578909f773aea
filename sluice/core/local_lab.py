"""What a running lab shows to the commands that also serve real pools.

Its hosts can be reached only from its own network namespace, so a command that is pointed at the
lab's API server does its work from there.
"""

import concurrent.futures
import os
import pathlib
from collections.abc import Callable
from typing import TypeVar

from slurm_bridge.runner import linux

T = TypeVar("T")

# Labs with different words in this variable run side by side. The word becomes part of paths.
VARIABLE = "SLUICE_LAB"
WORD = "".join(filter(str.isalnum, os.environ.get(VARIABLE, ""))) or "lab"
NAME = f"sluice-{WORD}"
STATE = pathlib.Path("/var/lib") / NAME
NETWORK = pathlib.Path("/run/netns") / NAME
KUBECONFIG = STATE / "kubeconfig"
# For logging in as an ordinary account, as `sluice attach` does.
SSH_CONFIG = STATE / "ssh_config"
PORT_FILE = STATE / "published-port"
ADDRESS = "10.77.0.1"
API_PORT = 6443
SERVER = f"https://{ADDRESS}:{API_PORT}"


def published_server() -> str | None:
    """The loopback URL of the API server, while the lab is up."""
    try:
        return f"https://127.0.0.1:{PORT_FILE.read_text()}"
    except OSError:
        return None


def serves(server: str) -> bool:
    return server == published_server()


def run_inside(work: Callable[[], T], network: pathlib.Path = NETWORK) -> T:
    """On a thread of its own, as only that thread changes its namespace."""

    def inside() -> T:
        with network.open() as file:
            linux.join(file.fileno())
        return work()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(inside).result()
