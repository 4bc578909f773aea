"""`sluice host discover`, `add` and `remove`."""

import contextlib
import pathlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, tables
from sluice.cli.hosts import changing
from sluice.cli.hosts.changing import DryRun, Identity, KeySecret, Labels, Site, Verbose
from sluice.core import local_lab
from sluice.core.errors import SluiceError

if TYPE_CHECKING:
    from sluice.registration.entries import Entry
    from sluice.registration.surveys import Finding, Trust
    from sluice.registration.transactions import Transaction

_HOSTS = "[USER@]HOST[:PORT]..."
_OWN_KNOWN_HOSTS = pathlib.Path("~/.ssh/known_hosts")

File = pathlib.Path | None
User = Annotated[str, typer.Option("--user", "-u", help="For hosts that name no account.")]
Port = Annotated[int, typer.Option("--port", "-p", min=1, max=65535, help="For those with none.")]
KnownHosts = Annotated[
    File, typer.Option(help="Take only hosts whose keys are in this file, and match.")
]
Parallel = Annotated[int, typer.Option(min=1, max=256, help="How many logins at once.")]


def discover(
    hosts: Annotated[list[str] | None, typer.Argument(metavar=f"[{_HOSTS}]")] = None,
    file: Annotated[File, typer.Option("--file", "-f", help="A list of hosts.")] = None,
    inventory: Annotated[
        File, typer.Option("--inventory", "-i", help="An Ansible inventory, in INI or YAML.")
    ] = None,
    group: Annotated[list[str] | None, typer.Option(help="Only this inventory group.")] = None,
    user: User = "root",
    port: Port = 22,
    key_secret: KeySecret = None,
    identity: Identity = None,
    known_hosts: KnownHosts = None,
    label: Labels = None,
    site: Site = None,
    parallel: Parallel = 32,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Log in to the listed machines, add those that are fit, and say why the others are not.

    A HOST may be a range, such as gpu[01-16] or 10.0.0.[1-40].
    """
    from sluice.registration import host_lists, inventories

    if group and not inventory:
        raise SluiceError("--group chooses from an inventory. Pass --inventory too.")
    command = changing.Command(kubeconfig, dry_run=dry_run, verbose=verbose)
    listed = host_lists.parse(hosts or [], port, user)
    listed += host_lists.read(file, port, user) if file else []
    listed += inventories.read(inventory, group or [], port, user) if inventory else []
    login = key_secret, identity, _trust(command, known_hosts, None), parallel
    _register(command, namespace, listed, login, label or [], site, tolerate=any)


def add(
    hosts: Annotated[list[str], typer.Argument(metavar=_HOSTS)],
    name: Annotated[str | None, typer.Option(help="For one host: the Host's name.")] = None,
    host_key: Annotated[
        str | None, typer.Option(help="The public key that it must have: 'ssh-ed25519 AAAA...'.")
    ] = None,
    user: User = "root",
    port: Port = 22,
    key_secret: KeySecret = None,
    identity: Identity = None,
    known_hosts: KnownHosts = None,
    label: Labels = None,
    site: Site = None,
    parallel: Parallel = 32,
    dry_run: DryRun = False,
    verbose: Verbose = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Add these machines to the pool: all of them, or none."""
    from sluice.registration import entries, host_lists

    command = changing.Command(kubeconfig, dry_run=dry_run, verbose=verbose)
    listed = host_lists.parse(hosts, port, user)
    if name is not None:
        if len(listed) != 1:
            raise SluiceError("--name is for one host. Add them one by one, or leave it out.")
        only = listed[0]
        listed = [entries.entry(only.address, only.port, only.user, alias=entries.host_name(name))]
    login = key_secret, identity, _trust(command, known_hosts, host_key), parallel
    _register(command, namespace, listed, login, label or [], site, tolerate=all)


def remove(
    hosts: Annotated[list[str], typer.Argument(metavar="HOST...")],
    dry_run: DryRun = False,
    verbose: Verbose = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Take free Hosts out of the pool: all of them, or none."""
    from sluice.registration import host_lists, removing

    wanted = host_lists.names(hosts)
    command = changing.Command(kubeconfig, dry_run=dry_run, verbose=verbose)
    command.run(lambda transaction: removing.remove(transaction, namespace, wanted))
    command.report("Removed", "Would remove", wanted)


def _register(
    command: changing.Command,
    namespace: str,
    listed: Sequence["Entry"],
    login: tuple[str | None, File, "Trust", int],
    labels: Sequence[str],
    site: str | None,
    *,
    tolerate: Callable[[list[bool]], bool],
) -> None:
    """`tolerate` is told which machines are fit, and says whether to go on."""
    from sluice.core.remote import ssh
    from sluice.registration import adding, entries, pools, surveys

    if not listed:
        raise SluiceError("No host is listed. Name some, or pass --file or --inventory.")
    if len(listed) > entries.MAX_HOSTS:
        raise SluiceError(entries.TOO_MANY)
    key_secret, identity, trust, parallel = login
    place = adding.Placement.parse(labels, site)

    def check(target: ssh.Target) -> ssh.Findings:
        # The lab's hosts can be reached only from its own network.
        return (
            local_lab.run_inside(lambda: ssh.check(target)) if command.in_lab else ssh.check(target)
        )

    async def work(transaction: "Transaction") -> list[str]:
        pool = await pools.Pool.read(transaction.api, namespace)
        key = await pool.key(transaction.api, key_secret, identity)
        findings = await surveys.survey(listed, pool, key.private, trust, parallel, check)
        _print(findings)
        if not tolerate([finding.verdict is not surveys.Verdict.UNFIT for finding in findings]):
            raise SluiceError("Nothing was added. Mend what is marked Unfit above.")
        return await adding.add(transaction, pool, findings, key, place)

    command.report("Added", "Would add", command.run(work))


def _trust(command: changing.Command, known_hosts: File, host_key: str | None) -> "Trust":
    from sluice.core.remote import ssh
    from sluice.registration import entries, surveys

    if host_key is not None:
        with contextlib.suppress(SluiceError):
            return surveys.Trust(host_key=ssh.parse_host_key(host_key))
        raise SluiceError(
            "--host-key is not a public key. Give the line in the machine's "
            "/etc/ssh/ssh_host_ed25519_key.pub, in quotes."
        )
    if known_hosts:
        return surveys.Trust(entries.read_text(known_hosts), required=True)
    own = _OWN_KNOWN_HOSTS.expanduser()
    # The lab's addresses mean other machines outside it.
    if command.in_lab or not own.is_file():
        return surveys.Trust()
    return surveys.Trust(entries.read_text(own, strict=False))


def _print(findings: Sequence["Finding"]) -> None:
    from sluice.core.remote import logins

    rows = [["HOST", "ADDRESS", "RESULT", "DETAIL"]]
    for finding in findings:
        entry, detail = finding.entry, finding.detail
        if finding.host_key:
            source = "as known" if finding.vouched else "first seen now"
            detail += f"; {logins.fingerprint(finding.host_key)}, {source}"
        address = "-" if entry.objection else changing.login(entry.user, entry.address, entry.port)
        rows.append([entry.title, address, finding.verdict, detail])
    tables.print_rows(rows)
