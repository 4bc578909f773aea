"""`sluice host invite`, `requests`, `approve` and `deny`."""

import pathlib
import urllib.parse
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, tables
from sluice.cli.hosts import changing
from sluice.cli.hosts.changing import DryRun, Identity, KeySecret, Labels, Site, Verbose
from sluice.core import clock, local_lab
from sluice.core.errors import SluiceError

if TYPE_CHECKING:
    from sluice.registration.transactions import Transaction

Names = Annotated[list[str], typer.Argument(metavar="NAME...")]


def invite(
    names: Names,
    output: Annotated[
        pathlib.Path, typer.Option("--output", "-o", help="The program to write.")
    ] = pathlib.Path("sluice-join.py"),
    ttl: Annotated[str, typer.Option(help="How long the token lasts: 10m to 24h.")] = "1h",
    user: Annotated[str, typer.Option("--user", "-u", help="The SSH account.")] = "root",
    server: Annotated[
        str | None, typer.Option(help="The API server's URL, as the machines reach it.")
    ] = None,
    key_secret: KeySecret = None,
    identity: Identity = None,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Write a program with which machines of these names can ask to join.

    It needs only Python. Its token allows one request for each name, and nothing else.
    """
    from sluice.registration import entries, host_lists, invitations, pools

    if (seconds := clock.parse_duration(ttl)) is None:
        raise SluiceError(f"Cannot read --ttl {ttl!r}. Give a duration such as 30m or 2h.")
    command = changing.Command(kubeconfig, dry_run=dry_run, verbose=verbose)
    invited = host_lists.names(names)
    terms = invitations.Terms(
        invited, round(seconds), entries.account(user), *_server(command, server)
    )

    async def work(transaction: "Transaction") -> tuple[str, str]:
        pool = await pools.Pool.read(transaction.api, namespace)
        key = await pool.key(transaction.api, key_secret, identity)
        return await invitations.invite(transaction, pool, key, terms, output)

    account, ends = command.run(work)
    command.report("Invited", "Would invite", invited)
    if not dry_run:
        print(f"Until {ends}, run `sudo python3 {output.name}` on each. The file holds a token.")
        print(f"To revoke it: {_revocation(account, namespace)}")


def requests(
    namespace: options.Namespace = "default", kubeconfig: options.Kubeconfig = None
) -> None:
    """List the machines that have asked to join."""
    from sluice.core.resources.joining import HostRequest
    from sluice.registration import decisions

    rows = [["NAME", "STATE", "ADDRESS", "HOST KEY", "ASKED AT", "SAYS IT IS"]]
    for body in options.with_api(kubeconfig, lambda api: decisions.read(api, namespace)).values():
        request = HostRequest.model_validate(body)
        spec, asked = request.spec, request.metadata.creation_timestamp
        address = changing.login(spec.user, spec.address, spec.port)
        state, key = request.decision or "Pending", decisions.fingerprint(request) or "invalid"
        rows.append([request.key.name, state, address, key, asked, spec.description])
    tables.print_rows(rows)


def approve(
    names: Names,
    fingerprint: Annotated[
        str | None, typer.Option(help="The host key that the machine printed: SHA256:...")
    ] = None,
    key_secret: Annotated[str | None, typer.Option(help="By default, the invitation's.")] = None,
    label: Labels = None,
    site: Site = None,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Make Hosts of machines that have asked to join: all of them, or none."""
    from sluice.registration import adding, decisions, host_lists, pools

    wanted, place = host_lists.names(names), adding.Placement.parse(label or [], site)
    command = changing.Command(kubeconfig, dry_run=dry_run, verbose=verbose)

    async def work(transaction: "Transaction") -> None:
        pool = await pools.Pool.read(transaction.api, namespace)
        await decisions.approve(transaction, pool, wanted, key_secret, place, fingerprint)

    command.run(work)
    command.report("Added", "Would add", wanted)


def deny(
    names: Names,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Refuse machines that have asked to join."""
    from sluice.registration import decisions, host_lists

    wanted = host_lists.names(names)
    command = changing.Command(kubeconfig, dry_run=dry_run, verbose=verbose)
    accounts = command.run(lambda transaction: decisions.deny(transaction, namespace, wanted))
    command.report("Denied", "Would deny", wanted)
    print(f"If the token has leaked: {_revocation(' '.join(sorted(accounts)), namespace)}")


def _revocation(account: str, namespace: str) -> str:
    return f"kubectl delete serviceaccount {account} -n {namespace}"


def _server(command: changing.Command, given: str | None) -> tuple[str, str | None]:
    """Its URL for the machines, and the authority that they verify it with."""
    from sluice.registration import entries

    credentials = command.credentials
    server = (given or (local_lab.SERVER if command.in_lab else credentials.server)).rstrip("/")
    try:
        url = urllib.parse.urlsplit(server)
        usable = url.scheme == "https" and url.port != 0 and not url.username
    except ValueError:
        usable = False
    if not usable or not url.hostname or (not given and entries.is_local(url.hostname)):
        raise SluiceError(f"Other machines cannot use {server}. Pass --server https://HOST:PORT.")
    if credentials.insecure:
        raise SluiceError(
            "The kubeconfig does not verify the API server, so the machines could not either. "
            "Give it a certificate-authority."
        )
    return server, pathlib.Path(credentials.ca_file).read_text() if credentials.ca_file else None
