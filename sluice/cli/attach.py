"""`sluice attach`."""

import asyncio
import functools
import logging
import pathlib
import re
from typing import Annotated

import typer

from sluice.cli import options
from sluice.core import local_lab, names
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json, Key

File = pathlib.Path | None
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?")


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
    for_namespace: Annotated[
        list[str] | None,
        typer.Option(
            "--for",
            help="A namespace whose pods may use the account, or '*'. By default, --namespace.",
        ),
    ] = None,
    spool_dir: Annotated[str | None, typer.Option(help="By default, ~/.sluice.")] = None,
    uncontained: Annotated[
        bool, typer.Option("--uncontained", help="Allow pods with no container.")
    ] = False,
    wait: Annotated[
        int, typer.Option(min=0, max=3600, help="Seconds to queue for checking a compute node.")
    ] = 20,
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
    check: Annotated[bool, typer.Option("--check", help="Only check the site.")] = False,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The SlurmBridge's.")
    ] = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Let pods run on an existing Slurm cluster, as an ordinary account on its login node."""
    from sluice.core.remote import logins
    from vkubelet.attaching import destinations, registering, sites

    if name and not _NAME.fullmatch(name):
        raise SluiceError("--name must be at most 50 lower-case letters, digits and hyphens.")
    chosen = registering.backend(backend, rest_url, token_file)
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    try:
        credentials = options.credentials(kubeconfig)
    except SluiceError:
        if not check:
            raise
        credentials = None
    # The lab's hosts can be reached only from its own network.
    in_lab = credentials is not None and local_lab.serves(credentials.server)
    config = ssh_config or (local_lab.SSH_CONFIG if in_lab else None)
    hops = destinations.resolve(destination, config=config, identity=identity, jump=jump)
    visit = functools.partial(sites.visit, hops, wait, chosen)
    site = local_lab.run_inside(visit) if in_lab else visit()
    for known, used in zip(site.vouched, site.hops, strict=True):
        pinned = f"{used.address} has the host key {logins.fingerprint(used.host_keys[0])}"
        level, source = (
            ("ok", "as known") if known else ("note", "which is not in known_hosts. Check it")
        )
        print(f"{level:8}{pinned}, {source}.")
    findings = list(sites.findings(site, spool_at_home=spool_dir is None))
    print("\n".join(f"{level:8}{text}" for level, text in findings), flush=True)
    if any(finding.level == "lacking" for finding in findings):
        raise SluiceError("The site lacks what is marked above. Nothing was written.")
    if check or credentials is None:
        return
    plain = re.sub("[^a-z0-9]+", "-", site.settings.get("ClusterName", "").lower())
    key = Key(namespace, name or plain[:50].strip("-") or "slurm")
    policy: Json = {"spoolDir": spool_dir.rstrip("/")} if spool_dir else {}
    if for_namespace:
        policy["accounts"] = dict.fromkeys(for_namespace, site.facts["account"])
    if uncontained:
        policy["uncontainedNamespaces"] = for_namespace or [namespace]

    async def register() -> None:
        from sluice.core.kube.client import Client

        async with Client(credentials) as api:
            spec = {"ssh": registering.access(site, key), "pods": policy}
            body = await registering.register(api, key, site, spec)
            print(
                f"\nWrote SlurmBridge {key}. The private key is in Secret {key.name}-ssh.",
                flush=True,
            )
            status = await registering.await_connection(api, key)
        detail = f" ({status.backend_detail})" if status.backend_detail else ""
        print(f"Its back end is {status.backend}{detail}.")
        print(f"Pods of {', '.join(body['spec']['pods']['accounts'])} run there with:\n")
        print(f"  runtimeClassName: {names.RUNTIME_CLASS}")
        if body["spec"].get("onlyWhenSelected"):
            print(f"  nodeSelector: {{{names.BRIDGE_LABEL}: {key.name}}}")

    asyncio.run(register())
