"""Asks for this machine to join a Sluice pool, and lets the pool's SSH key log in to it.

`sluice host invite` writes this program with an invitation at its end. That holds a token, so keep
the file private. It needs only Python 3.9.
"""

from __future__ import annotations

import argparse
import base64
import contextlib
import hashlib
import http.client
import json
import os
import pathlib
import platform
import pwd
import re
import signal
import socket
import ssl
import sys
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

VERSION = 1
_API = "sluice.dev/v1alpha1"
_HOST_KEYS = [f"/etc/ssh/ssh_host_{kind}_key.pub" for kind in ("ed25519", "ecdsa", "rsa")]

Json = dict[str, Any]


class Failure(Exception):
    pass


class Denied(Failure):
    pass


class Server:
    """Reached directly: no proxy or redirect gets to see the token."""

    def __init__(self, invitation: Json, name: str, *, verbose: bool) -> None:
        self._invitation, self._name, self._verbose = invitation, name, verbose
        self._url = urllib.parse.urlsplit(invitation["server"])
        self._context = ssl.create_default_context(cadata=invitation["authority"])
        # Clusters made by older tools lack certificate extensions that Python 3.13 insists on.
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # The address that this machine reaches the server from.
        self.own_address = ""

    def ask(self, body: Json | None = None, query: str = "") -> Json | None:
        """Read the request, which may not exist, or with a body make it."""
        invitation, method = self._invitation, "PATCH" if body else "GET"
        path = f"/apis/{_API}/namespaces/{invitation['namespace']}/hostrequests/{self._name}{query}"
        headers = {
            "Authorization": f"Bearer {invitation['token']}",
            "Content-Type": "application/apply-patch+yaml",
        }
        data = json.dumps(body) if body else None
        link = http.client.HTTPSConnection(self._url.netloc, timeout=20, context=self._context)
        try:
            with contextlib.closing(link):
                link.request(method, self._url.path + path, data, headers)
                self.own_address = link.sock.getsockname()[0]
                response = link.getresponse()
                status, answer = response.status, json.loads(response.read(1 << 20))
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Failure(
                f"Cannot use the API server at {invitation['server']}: {error}. If this machine "
                "knows it by another address, invite it with --server."
            ) from None
        if self._verbose:
            print(f"{method} {path}: {status}", file=sys.stderr)
        if status == 401:
            raise Failure(
                f"The invitation was revoked, or ran out at {invitation['expires']}. Get a new one."
            )
        if status == 403 and not body:
            raise Failure(f"The invitation is not for {self._name}. Pass --name, or get another.")
        if status == 404 and not body:
            return None
        if status >= 300:
            raise Failure(f"The API server refuses the request: {answer.get('message')}")
        return dict(answer)


def main(invitation: Json) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--name", default=socket.gethostname().split(".")[0], help="by default, the host name")
    add("--address", help="by default, the one that reaches the API server")
    add("--port", type=int, default=22, help="the port of sshd")
    add("--host-key", metavar="FILE", help="by default, a public key in /etc/ssh")
    add("--wait", type=int, default=0, metavar="SECONDS", help="wait for the admin's decision")
    add("--dry-run", action="store_true", help="only show what would change")
    add("--verbose", "-v", action="store_true", help="show each change and each request")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _join(invitation, options)
    except (Failure, OSError) as error:
        print(f"sluice: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _join(invitation: Json, options: argparse.Namespace) -> None:
    name = options.name.lower()
    if not re.fullmatch(r"[a-z0-9][-a-z0-9]*", name):
        raise Failure(f"{name!r} cannot be a Host's name. Pass --name.")
    server = Server(invitation, name, verbose=options.verbose)
    earlier = server.ask()
    spec = {
        "invitation": invitation["name"],
        "address": options.address or server.own_address,
        "port": options.port,
        "user": invitation["user"],
        "hostKey": _host_key([options.host_key] if options.host_key else _HOST_KEYS),
    }
    if earlier and not spec.items() <= earlier["spec"].items():
        raise Failure(
            f"Another request for {name} was made, from {earlier['spec']['address']}, and cannot "
            "be changed. Have the admin deny it, and invite this machine again."
        )
    spec["description"] = re.sub(r"[^ -~]", "?", f"{platform.platform()}, {os.cpu_count()} CPUs")[
        :200
    ]
    body = {"apiVersion": _API, "kind": "HostRequest", "metadata": {"name": name}, "spec": spec}
    file = _become(invitation["user"]) / ".ssh/authorized_keys"
    lacking = not _is_authorized(file, invitation["authorizedKey"])
    line = f"{invitation['authorizedKey']} {invitation['name']}\n"
    if lacking and (options.dry_run or options.verbose):
        print(f"--- {file}\n+++ {file}\n+{line}", end="")
    if not earlier and (options.dry_run or options.verbose):
        print(f"--- /dev/null\n+++ HostRequest/{invitation['namespace']}/{name}")
        print("\n".join(f"+{text}" for text in json.dumps(body, indent=2).splitlines()))
    query = "?fieldManager=sluice-join"
    if options.dry_run:
        _is_approved(earlier or server.ask(body, f"{query}&dryRun=All"))
        print("This was a dry run. Nothing was changed.")
        return
    try:
        with _appended(file, line) if lacking else contextlib.nullcontext():
            approved = _is_approved(earlier or server.ask(body, query))
        if approved or _await_decision(server, body, options.wait):
            print(f"{name} is approved.")
    except Denied:
        # Only the line that this invitation added, on this run or an earlier one.
        _take_out(file, line)
        raise


def _await_decision(server: Server, body: Json, seconds: int) -> bool:
    name, spec = body["metadata"]["name"], body["spec"]
    digest = hashlib.sha256(base64.b64decode(spec["hostKey"].split()[1])).digest()
    fingerprint = "SHA256:" + base64.b64encode(digest).decode().rstrip("=")
    print(f"{name} has asked to join, from {spec['address']}. The admin lets it in with:\n")
    print(f"  sluice host approve {name} --fingerprint {fingerprint}", flush=True)
    deadline = time.monotonic() + seconds
    while seconds and not _is_approved(server.ask()):
        if time.monotonic() > deadline:
            raise Failure("The admin has not decided yet. The request stands.")
        time.sleep(1)
    return bool(seconds)


def _is_approved(request: Json | None) -> bool:
    conditions = (request or {}).get("status", {}).get("conditions", [])
    decision = next((item["status"] for item in conditions if item["type"] == "Approved"), None)
    if request is None:
        raise Failure("The request has been deleted. Ask the admin.")
    if decision == "False":
        raise Denied("The admin has denied the request.")
    return bool(decision)


def _host_key(files: list[str]) -> str:
    for file in map(pathlib.Path, files):
        text = file.read_text(errors="replace") if file.is_file() else ""
        if found := re.search(r"(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+) [\w+/]+=*", text):
            return found[0]
    raise Failure(f"{files[0]} has no public host key. Install sshd, or pass --host-key FILE.")


def _become(user: str) -> pathlib.Path:
    """Return the account's home. As root, a link in it could lead the write to any file."""
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise Failure(f"There is no account {user}. Make it, or invite with --user.") from None
    if os.geteuid() != account.pw_uid:
        if os.geteuid() != 0:
            raise Failure(f"Run this as root, or as {user}.")
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    return pathlib.Path(account.pw_dir)


def _is_authorized(file: pathlib.Path, key: str) -> bool:
    """Also with options before it: they are the owner's limits, which a plain line would undo."""
    lines = file.read_text(errors="replace").splitlines() if file.exists() else []
    return any(key.split()[1] in line.split() for line in lines if line.lstrip()[:1] != "#")


@contextlib.contextmanager
def _appended(file: pathlib.Path, line: str) -> Iterator[None]:
    """Undone if the block fails. Others may write meanwhile, above all in a shared home."""
    with contextlib.ExitStack() as undo:
        if not file.parent.exists():
            file.parent.mkdir(mode=0o700)
            undo.callback(_remove_if_empty, file.parent)
        if not file.exists():
            file.touch(mode=0o600)
            undo.callback(_remove_if_empty, file)
        before = file.read_bytes()
        undo.callback(_take_out, file, line)
        with file.open("a") as stream:
            stream.write(line if before[-1:] in (b"", b"\n") else f"\n{line}")
        yield
        undo.pop_all()


def _take_out(file: pathlib.Path, line: str) -> None:
    """In place, so that a full disk or a kill cannot leave the file empty."""
    with contextlib.suppress(FileNotFoundError), file.open("r+b") as stream:
        before, found, after = stream.read().partition(line.encode())
        if found:
            stream.seek(len(before))
            stream.write(after)
            stream.truncate()


def _remove_if_empty(path: pathlib.Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            path.rmdir()
        elif not path.stat().st_size:
            path.unlink()
