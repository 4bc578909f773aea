"""A pod's own IPC, and its sysctls."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping

from slurm_bridge.runner import linux
from slurm_bridge.runner.network.namespace import Namespace


def enter_own_ipc(sysctls: Mapping[str, str]) -> list[str]:
    """Return the sysctls that have been set."""
    if not (wanted := {k: v for k, v in sysctls.items() if k.startswith("kernel.")}):
        linux.unshare(linux.NEW_IPC)
        return []

    def write() -> None:
        linux.mount_new("proc", "/proc")
        for name, value in wanted.items():
            with open(f"/proc/sys/{name.replace('.', '/')}", "w") as file:
                file.write(value)

    def enter() -> None:
        # Only its root may set these, and the node's /proc may be read-only.
        linux.enter_own_users(linux.NEW_IPC | linux.NEW_MOUNTS | linux.NEW_PID, (0, 0))
        if not linux.succeeds_in_child(write):
            raise OSError("a value is not valid")

    with contextlib.suppress(OSError), io.FileIO(linux.namespace_from_child("ipc", enter)) as made:
        linux.join(made.fileno())
        return list(wanted)
    return enter_own_ipc({})


def set_in(namespace: Namespace, sysctls: Mapping[str, str]) -> list[str]:
    """Return those that have been set."""
    done = []
    for name in (name for name in sysctls if name.startswith("net.")):
        with contextlib.suppress(OSError):
            namespace.set(name.removeprefix("net.").replace(".", "/"), sysctls[name])
            done.append(name)
    return done
