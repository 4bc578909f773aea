"""The agent's actions. Each is imported only when it is asked for, as a zip file has no cache."""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from sluice.agent import claims

# What the manager may ask. A request's other fields are the function's arguments.
ACTIONS = {
    "bootstrap": "bootstrapping.request",
    "clean": "cleaning.request",
    "preview": "cleaning.preview",
    "may-reboot": "power.may_reboot",
    "reboot": "power.reboot",
    "poweroff": "power.power_off",
    "open": "leases.accounts.open_account",
    "lock": "leases.accounts.lock_account",
    "look": "leases.activity.look",
    "join": "mesh.main.join",
    "leave": "mesh.main.leave",
}
# These have records of their own, and check those versions themselves.
_OWN_RECORDS = ("leases.", "mesh.")


def answer(request: dict[str, Any]) -> None:
    _prepare()
    try:
        print(json.dumps(handle(**request)))
    except OSError as error:
        sys.exit(str(error))


def handle(action: str, **arguments: object) -> object:
    if not ACTIONS[action].startswith(_OWN_RECORDS):
        claims.require_known_version()
    return find(ACTIONS[action])(**arguments)


def main() -> None:
    """For the copies on a host. Units that an older release wrote run them too."""
    _prepare()
    find("bootstrapping.execute" if sys.argv[1:] == ["execute"] else "mesh.main.main")()


def find(function: str) -> Callable[..., object]:
    module, _, name = function.rpartition(".")
    found: Callable[..., object] = getattr(importlib.import_module(f"sluice.agent.{module}"), name)
    return found


def _prepare() -> None:
    os.umask(0o077)
    os.chdir("/")
