"""A throwaway etcd, API server and scheduler, in namespaces of their own. It needs no lab.

The parent holds a loopback port and a pipe. When it ends, however it ends, so does all the rest.
"""

import asyncio
import contextlib
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from sluice.core import pki
from sluice.core.errors import SluiceError
from sluice.core.kube import kubeconfigs
from sluice.lab import commands, forwarder, layout, preflight
from sluice.lab.build import debian, programs

# All that runs under this prefix ends with its first process.
APART = ("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")
_ETCD = "http://127.0.0.1:2379"


class ControlPlane(NamedTuple):
    kubeconfig: pathlib.Path
    scheduler_log: pathlib.Path
    """It has every node's score for every pod."""


@contextlib.contextmanager
def control_plane() -> Iterator[ControlPlane]:
    if os.geteuid():
        raise SluiceError("A throwaway control plane needs root. Use sudo.")
    preflight.install_programs()
    binaries, servers = programs.kubernetes(), debian.trees().servers
    with contextlib.ExitStack() as stack:
        folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sluice-")))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        write_keys(folder, f"https://127.0.0.1:{listener.getsockname()[1]}")
        log = folder / "servers.log"
        words = [sys.executable, "-m", __name__, folder, binaries, servers, listener.fileno()]
        child = subprocess.Popen(
            [*APART, *map(str, words)],
            stdin=subprocess.PIPE,
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # So that Ctrl-C leaves it there for the cleaning up.
        )
        stack.enter_context(child)
        commands.wait_for(
            "a control plane", lambda: child.poll() or (folder / "ready").exists(), 200
        )
        if child.poll():
            raise SluiceError(f"The control plane did not start:\n{commands.tail(log.read_text())}")
        yield ControlPlane(folder / "outside", folder / "scheduler.log")


def write_keys(folder: pathlib.Path, published: str) -> None:
    authority = pki.new_authority("scratch")
    server = pki.issue(authority, "kube-apiserver", serves=[layout.ADDRESS, "127.0.0.1"])
    admin = pki.issue(authority, "admin", group="system:masters")
    files = {"ca.crt": authority.certificate, "tls.crt": server.certificate, "tls.key": server.key}
    for name, address in (("inside", layout.SERVER), ("outside", published)):
        files[name] = kubeconfigs.render("scratch", address, authority.certificate, admin)
    for name, content in files.items():
        (folder / name).write_text(content)


def raise_loopback() -> None:
    commands.run("ip", "link", "set", "lo", "up")
    commands.run("ip", "address", "add", f"{layout.ADDRESS}/32", "dev", "lo")


def etcd(folder: pathlib.Path, servers: pathlib.Path) -> list[str]:
    (data := folder / "etcd").mkdir(mode=0o700)
    flags = ["--data-dir=/mnt", "--unsafe-no-fsync", "--log-level=warn"]
    return [*debian.chroot(servers, {"/mnt": data}), "etcd", *flags]


def api_server(binaries: pathlib.Path) -> list[str]:
    """To be run in the folder of the keys."""
    return [
        str(binaries / "kube-apiserver"),
        f"--etcd-servers={_ETCD}",
        f"--advertise-address={layout.ADDRESS}",
        f"--secure-port={layout.API_PORT}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--authorization-mode=RBAC",
        "--client-ca-file=ca.crt",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=tls.crt",
        "--service-account-signing-key-file=tls.key",
    ]


async def _serve(
    folder: pathlib.Path, binaries: pathlib.Path, servers: pathlib.Path, fd: int
) -> None:
    """This is process 1 of the namespace."""
    raise_loopback()
    await asyncio.create_subprocess_exec(*etcd(folder, servers))
    await asyncio.create_subprocess_exec(*api_server(binaries), cwd=folder)
    ask = ["--kubeconfig=inside", "--cache-dir=cache", "get", "--raw=/readyz"]
    commands.wait_for(
        "the API server", lambda: commands.run(binaries / "kubectl", *ask, cwd=folder), 180
    )
    with (folder / "scheduler.log").open("w") as log:
        flags = ["--kubeconfig=inside", "--leader-elect=false", "--secure-port=0"]
        flags += ["--kube-api-qps=1000", "--vmodule=schedule_one=10"]
        await asyncio.create_subprocess_exec(
            binaries / "kube-scheduler", *flags, cwd=folder, stderr=log
        )
    async with await asyncio.start_server(forwarder.forward, sock=socket.socket(fileno=fd)):
        (folder / "ready").touch()
        await asyncio.to_thread(sys.stdin.read)
        shutil.rmtree(folder, ignore_errors=True)  # The parent may have been killed.
        os._exit(0)


if __name__ == "__main__":
    where, programs_at, tree = map(pathlib.Path, sys.argv[1:4])
    asyncio.run(_serve(where, programs_at, tree, int(sys.argv[4])))
