"""Names a process, so that another beside it can tell when it has ended.

A restart after a crash therefore need not wait out the Lease. The kernel gives an abstract socket's
name to one process in a network namespace, and frees it however that process ends.
"""

import contextlib
import hashlib
import pathlib
import secrets
import socket
from collections.abc import Iterator


@contextlib.contextmanager
def held() -> Iterator[str]:
    place = _place()
    name = f"{socket.gethostname()}_{place}_{secrets.token_hex(6)}"
    with socket.socket(socket.AF_UNIX) as lock:
        if place:
            lock.bind(_address(name))
        yield name


def has_ended(name: str) -> bool:
    """False unless that is certain."""
    place = _place()
    if not place or name.split("_")[-2:-1] != [place]:
        return False
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(_address(name))
        except OSError:
            return False
    return True


def _place() -> str:
    """This boot's network namespace, which a pod keeps while its container restarts."""
    try:
        boot = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text()
        network = pathlib.Path("/proc/self/ns/net").readlink()
    except OSError:
        return ""
    return _digest(f"{socket.gethostname()} {boot} {network}")[:12]


def _address(name: str) -> str:
    return f"\0sluice-{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
