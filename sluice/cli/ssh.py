"""`sluice ssh`."""

import asyncio
import pathlib
import shlex
import subprocess
import sys
import tempfile
from typing import Annotated

import typer

from sluice.cli import options
from sluice.core import local_lab


def ssh(
    name: Annotated[str, typer.Argument(metavar="CLUSTER|HOST")],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    user: Annotated[str, typer.Option("--user", "-u", help="The account to run as.")] = "root",
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Run a command, or a shell, on a Host or on a Slurm cluster's controller.

    One word is run by the remote shell, as ssh would. Several are passed on exactly.
    """
    from capi_provider.infrastructure import lookup
    from sluice.core.resources.kinds import Key

    credentials = options.credentials(kubeconfig)
    target = asyncio.run(lookup.target(credentials, Key(namespace, name)))
    # The lab's hosts can be reached only from its own network.
    in_lab = local_lab.serves(credentials.server)
    terminal = ["-t"] if sys.stdin.isatty() and sys.stdout.isatty() else []
    with tempfile.TemporaryDirectory() as folder:
        argv = [
            *(["nsenter", f"--net={local_lab.NETWORK}"] if in_lab else []),
            *("ssh", *target.openssh_options(pathlib.Path(folder)), *terminal),
            *("-p", str(target.port), "-l", target.user, "--", target.address),
            remote_command(command or [], user, login=target.user),
        ]
        raise typer.Exit(subprocess.run(argv).returncode)


def remote_command(words: list[str], user: str, *, login: str) -> str:
    script = words[0] if len(words) == 1 else shlex.join(words) or 'exec "${SHELL:-sh}" -l'
    shell = ["sh", "-c", f"cd 2>/dev/null || cd /\n{script}"]
    if user == login:
        return shlex.join(shell)
    become = ["runuser", "-u", user] if login == "root" else ["sudo", "-n", "-H", "-u", user]
    return shlex.join([*become, "--", *shell])
