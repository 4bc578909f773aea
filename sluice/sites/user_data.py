"""The cloud-config of a machine's first boot."""

import dataclasses
import hashlib
import hmac
import json
from collections.abc import Sequence

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sluice.core import pki
from sluice.core.kube.client import Client
from sluice.core.remote import logins, ssh
from sluice.core.resources.hosts import KeySecretReference
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.sites import Flavor, Machines

ACCOUNT = "sluice"
# Outside the range of people's accounts: whoever had this uid in a cluster could use its sudo.
_UID = 60900
# Raise it when what goes into a golden image changes.
_RECIPE_VERSION = 1
_PRESET = "/etc/systemd/system-preset/00-sluice.preset"
_DAEMONS = ("munge", "slurmd", "slurmctld", "slurmdbd", "slurmrestd")


@dataclasses.dataclass(frozen=True)
class Login:
    """The manager's key."""

    private: str = dataclasses.field(repr=False)
    public: str

    @classmethod
    async def read(cls, api: Client, beside: Key, source: KeySecretReference) -> "Login":
        private = await ssh.read_key(api, beside, source, "sshKeySecretRef")
        key = logins.load_private_key(private)
        return cls(private, f"{key.get_name()} {key.get_base64()}")

    def first_host_key(self, instance: str) -> tuple[str, str]:
        """The private and the public key of a machine's first contact.

        It is derived, so that an order repeated after a crash is the same order. It is ECDSA, so
        that sshd can offer it beside the Ed25519 key that replaces it.
        """
        seed = hmac.digest(self.private.encode(), f"sluice host key {instance}".encode(), "sha256")
        # One bit short, so that it is always below the order of the curve.
        key = ec.derive_private_key((int.from_bytes(seed) >> 1) + 1, ec.SECP256R1())
        public = key.public_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        return pki.private_pem(key), public.decode()


def host_name(name: str) -> str:
    return name.replace(".", "-")[-63:].lstrip("-")


def recipe(machines: Machines, flavor: Flavor, login: Login) -> str:
    """A digest of all that a golden image depends on. A disk can grow, but never shrink."""
    image, packages = flavor.image or machines.image, sorted(set(machines.packages or ()))
    parts = [_RECIPE_VERSION, image, packages, flavor.disk_gib, login.public]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def render(name: str, instance: str, login: Login, packages: Sequence[str]) -> str:
    private, public = login.first_host_key(instance)
    account = {
        "name": ACCOUNT,
        "uid": _UID,
        # Its own group would take the first gid that is meant for people.
        "no_user_group": True,
        "shell": "/bin/sh",
        "sudo": ["ALL=(ALL) NOPASSWD:ALL"],
        "ssh_authorized_keys": [login.public],
    }
    document: Json = {
        "hostname": host_name(name),
        "manage_etc_hosts": "localhost",
        "users": [account],
        "ssh_deletekeys": True,
        "ssh_keys": {"ecdsa_private": private, "ecdsa_public": public},
        "ssh_publish_hostkeys": {"enabled": False},
        "ssh": {"emit_keys_to_console": False},
        "no_ssh_fingerprints": True,
    }
    if packages:
        document["packages"] = list(packages)
        # Debian starts a daemon as it installs it, and a slurmd with no cluster holds each boot up
        # for 90 s. A claim enables those that it needs.
        preset = "".join(f"disable {unit}.service\n" for unit in _DAEMONS)
        document["write_files"] = [{"path": _PRESET, "content": preset}]
    return f"#cloud-config\n{yaml.safe_dump(document, width=1 << 30)}"
