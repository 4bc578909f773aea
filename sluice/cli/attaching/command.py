"""The flags of `sluice attach`."""

import asyncio
import enum
import logging
import pathlib
import re
from typing import Annotated

import typer

from sluice.cli import daemons, options
from sluice.core import local_lab
from sluice.core.errors import SluiceError
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json

File = pathlib.Path | None
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?")


class Runtime(enum.StrEnum):
    APPTAINER = "apptainer"
    SINGULARITY = "singularity"
    ENROOT = "enroot"


def attach(
    destination: Annotated[str, typer.Argument(metavar="[USER@]LOGIN[:PORT]")],
    name: Annotated[str | None, typer.Option(help="By default, Slurm's ClusterName.")] = None,
    identity: Annotated[
        File, typer.Option("--identity", "-i", exists=True, dir_okay=False, help="A private key.")
    ] = None,
    ssh_config: Annotated[
        File, typer.Option("--ssh-config", "-F", exists=True, dir_okay=False)
    ] = None,
    jump: Annotated[str | None, typer.Option("--jump", "-J", help="As for ssh.")] = None,
    foreground: Annotated[
        bool | None,
        typer.Option(
            "--foreground/--unattended",
            help="Carry your own login and store no key, or copy a key and its certificate to a "
            "Secret. By default, a key is copied if it alone lets you in.",
            show_default=False,
        ),
    ] = None,
    for_namespace: Annotated[
        list[str] | None,
        typer.Option(
            "--for",
            help="A namespace whose pods may use the account, or '*'. By default, --namespace.",
        ),
    ] = None,
    account: Annotated[
        str | None, typer.Option(help="Slurm's account, for pods that name none.")
    ] = None,
    partition: Annotated[str | None, typer.Option(help="For pods that select none.")] = None,
    cluster: Annotated[str | None, typer.Option(help="As for sbatch -M.")] = None,
    squeue_seconds: Annotated[
        int | None, typer.Option(min=3, max=300, help="The least time between two lists of jobs.")
    ] = None,
    module: Annotated[
        list[str] | None,
        typer.Option(help="A module with Python, Slurm or the runtime. Repeat it."),
    ] = None,
    runtime: Annotated[
        Runtime | None,
        typer.Option(case_sensitive=False, help="By default, the first that is found."),
    ] = None,
    proxy: Annotated[str | None, typer.Option(help="The HTTP proxy for pulling images.")] = None,
    spool_dir: Annotated[
        str | None, typer.Option(help="By default ~/.sluice or, if the home is small, on $SCRATCH.")
    ] = None,
    uncontained: Annotated[
        bool, typer.Option("--uncontained", help="Allow pods with no container.")
    ] = False,
    image: Annotated[
        str | None, typer.Option(help="Of the pod that checks the site. By default, busybox.")
    ] = None,
    wait: Annotated[
        int, typer.Option(min=0, max=3600, help="Seconds to wait for that pod. 0 runs none.")
    ] = 300,
    backend: Annotated[
        str | None, typer.Option(help="auto (the default), commands, pyslurm or rest.")
    ] = None,
    rest_url: Annotated[
        str | None, typer.Option(help="slurmrestd, as the login node reaches it.")
    ] = None,
    token_file: Annotated[
        str | None,
        typer.Option(help="On the login node. By default, tokens come from `scontrol token`."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only check, and leave nothing behind.")
    ] = False,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The SlurmBridge's.")
    ] = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Let pods run on an existing Slurm cluster, as an ordinary account on its login node."""
    daemons.quiet_grpc()
    from sluice.cli.attaching import steps
    from vkubelet.attaching import destinations, registering

    if name and not _NAME.fullmatch(name):
        raise SluiceError("--name must be at most 50 lower-case letters, digits and hyphens.")
    chosen = registering.backend(backend, rest_url, token_file)
    ssh: Json = {"cluster": cluster, "squeueSeconds": squeue_seconds, "modules": module or None}
    pods: Json = {
        "spoolDir": spool_dir and spool_dir.rstrip("/"),
        "runtime": {"name": runtime and runtime.capitalize(), "modules": module or None},
        "images": {"proxy": proxy},
        "sbatch": {"*": {"defaults": {"account": account, "partition": partition}}},
        "uncontainedNamespaces": (for_namespace or [namespace]) if uncontained else None,
    }
    spec = _given({"ssh": ssh, "pods": pods})
    _require_valid(spec)
    if chosen:
        spec = registering.merged(spec, {"ssh": {}})
        spec["ssh"]["backend"] = chosen.model_dump(by_alias=True)
    try:
        credentials = options.credentials(kubeconfig)
    except SluiceError:
        if not check or kubeconfig:
            raise
        credentials = None
    in_lab = credentials is not None and local_lab.serves(credentials.server)
    config = ssh_config or (local_lab.SSH_CONFIG if in_lab else None)
    files = {"-F": ssh_config, "-i": identity, "--kubeconfig": kubeconfig}
    again = [word for flag, file in files.items() if file for word in (flag, str(file.absolute()))]
    wish = steps.Wish(
        destination=destinations.Destination(destination, config, identity, jump),
        in_lab=in_lab,
        again=[destination, *again, *(["-J", jump] if jump else [])],
        foreground=foreground,
        namespace=kinds.checked_name(namespace),
        name=name,
        users=for_namespace or [],
        spec=spec,
        image=None if uncontained and not image else image or "busybox",
        wait=wait,
        only_check=check,
    )
    # What a virtual kubelet in this process has to say is in conditions and events.
    logging.basicConfig(level=logging.ERROR)
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    asyncio.run(steps.attach(wish, credentials))


def _given(fields: Json) -> Json:
    inner = {name: _given(x) if isinstance(x, dict) else x for name, x in fields.items()}
    return {name: value for name, value in inner.items() if value not in (None, {})}


def _require_valid(spec: Json) -> None:
    """Before the login, which may cost the person a code."""
    import pydantic

    from sluice.core.resources.bridges import SlurmBridgeSpec

    try:
        SlurmBridgeSpec.model_validate(spec)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        field = ".".join(part for part in first["loc"] if isinstance(part, str))
        # Not the value itself, which may hold a password.
        raise SluiceError(f"That flag's value cannot be spec.{field}: {first['msg']}.") from None
