"""Whether a container gets the user that it asks for, or stays the account."""

from __future__ import annotations

import os
from typing import NamedTuple

from slurm_bridge.runner import shapes
from slurm_bridge.runner.users import identities


class Node(NamedTuple):
    has_user_namespaces: bool
    # Why root could not become another user here, if it could not.
    cannot_switch: str


class User(NamedTuple):
    # As `identities.user_of` gives it.
    name: str
    # None for a container that stays the account, and has only that user's home.
    security: shapes.Security | None = None
    # An event's reason and message, on what it does not get.
    shortfall: tuple[str, str] | None = None


def account(image_user: str, shortfall: tuple[str, str] | None = None) -> User:
    return User(identities.user_of(None, image_user), None, shortfall)


def choose(security: shapes.Security, image_user: str, node: Node) -> User:
    """Raises Blocked where a kubelet would not start the container either."""
    name, asked = identities.user_of(security, image_user), security["user"]
    if security["nonRoot"]:
        identities.require_non_root(name)
    if asked == os.getuid() and security["group"] is None and not security["groups"]:
        return account(image_user)
    if not node.has_user_namespaces:
        message = "It runs as the pod's account, as it can have no user namespace of its own."
        return account(image_user, ("OnlyTheAccount", message))
    if not node.cannot_switch or not (identities.is_root(name) or security["groups"]):
        return User(name, security)
    cause = (
        f"Root cannot become another user, and further groups may not show: {node.cannot_switch}."
    )
    # Entrypoints that would drop root work as they are when they find that they are not root.
    if identities.is_root(name) and asked is None:
        return account(image_user, ("OnlyOneUser", f"It runs as the pod's account. {cause}"))
    return User(name, security, ("OnlyOneUser", cause))
