"""The ways in to the strict site: a key and a code, a certificate, or the robot's key."""

import pathlib
import secrets
import shlex
import sys

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.twofactor import hotp

from sluice.lab import commands, hosts, layout

LOGIN = "strict-login"
ADDRESS = "10.77.0.100"
PERSON, ROBOT = "ada", "robot"
ACCOUNTS = {PERSON: 3001, ROBOT: 3002}
CERTIFICATE_PORT = 2222
CERTIFICATE = layout.STRICT / f"{PERSON}-cert.pub"
ASKPASS = layout.STRICT / "askpass"
KNOWN_HOSTS = layout.STRICT / "known_hosts"
SSH_CONFIG = layout.STRICT / "ssh_config"
AUTHORITY = layout.STRICT / "authority"
TOKENS = "etc/users.oath"


def key(account: str) -> pathlib.Path:
    return layout.STRICT / f"ssh-key-{account}"


def create() -> None:
    """What the people have on their own machines."""
    for file in (AUTHORITY, *map(key, ACCOUNTS)):
        hosts.new_key(file)
    program = f"from {__name__} import code; print(code())"
    ASKPASS.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-c', program])}\n")
    ASKPASS.chmod(0o755)
    SSH_CONFIG.write_text(f"""\
Host strict-certificate
  Port {CERTIFICATE_PORT}
  CertificateFile {CERTIFICATE}
Host strict-robot
  User {ROBOT}
Host strict strict-certificate strict-robot
  HostName {ADDRESS}
  User {PERSON}
  IdentityFile {key("%r")}
  UserKnownHostsFile {KNOWN_HOSTS}
""")


def admit(root: pathlib.Path) -> None:
    """Let the login node with this root know the people, and them know it."""
    authority = AUTHORITY.with_suffix(".pub").read_text()
    token = f"HOTP {PERSON} - {secrets.token_hex(20)} 0\n"
    hosts.write(root, {"etc/ssh/authority.pub": authority, TOKENS: token})
    (root / TOKENS).chmod(0o600)
    host_key = (root / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
    KNOWN_HOSTS.write_text(f"{ADDRESS},[{ADDRESS}]:{CERTIFICATE_PORT} {host_key}")


def code() -> str:
    """What the person's token shows. Each code works once."""
    secret, used = (layout.STRICT / LOGIN / "upper" / TOKENS).read_text().split()[3:5]
    return hotp.HOTP(bytes.fromhex(secret), 6, hashes.SHA1()).generate(int(used) + 1).decode()


def sign(seconds: int, *options: str) -> pathlib.Path:
    """Certify the person's key from now on. The options are those of `ssh-keygen -O`."""
    public = layout.STRICT / f"{PERSON}.pub"
    public.write_text(key(PERSON).with_suffix(".pub").read_text())
    terms = ["-I", PERSON, "-n", PERSON, f"-V-1m:{seconds:+}s", *(f"-O{item}" for item in options)]
    commands.run("ssh-keygen", "-q", "-s", AUTHORITY, *terms, public)
    return CERTIFICATE
