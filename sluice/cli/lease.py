"""`sluice lease`."""

import getpass
import math
import pathlib
import re
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from sluice.cli import options, tables
from sluice.core import clock
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Key, checked_name

if TYPE_CHECKING:
    from sluice.core.kube.client import Client
    from sluice.core.resources.leases import HostLease

app = typer.Typer(help="Borrow machines.", no_args_is_help=True)

_USUAL_KEYS = ("id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa")
_LONGEST_YEARS = 10

Name = Annotated[str, typer.Argument(metavar="NAME")]
Namespace = Annotated[str, typer.Option("--namespace", "-n", help="Your namespace.")]
For = Annotated[str | None, typer.Option("--for", help="How long from now: 90m, 8h or 2d12h.")]
Until = Annotated[str | None, typer.Option(help="The end, with its zone: 2030-01-31T12:00Z.")]
Timeout = Annotated[int, typer.Option(min=1, help="The seconds to wait at most.")]


@app.command()
def create(
    name: Name,
    duration: For = None,
    until: Until = None,
    key: Annotated[
        list[pathlib.Path] | None,
        typer.Option(help="A file of public keys. By default, your first in ~/.ssh."),
    ] = None,
    host: Annotated[bool, typer.Option("--host", help="Whole Hosts instead of VMs.")] = False,
    count: Annotated[int, typer.Option(help="How many machines.")] = 1,
    flavor: Annotated[str | None, typer.Option(help="By default, the cheapest.")] = None,
    site: Annotated[str | None, typer.Option(help="By default, the cheapest with room.")] = None,
    user: Annotated[
        str | None, typer.Option(help="The account is lease-USER. By default, your login name.")
    ] = None,
    contact: Annotated[str | None, typer.Option(help="For the warning before the end.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait, and print how to log in.")] = True,
    timeout: Timeout = 1200,
    namespace: Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Borrow VMs or whole Hosts until a time."""
    import pydantic

    from sluice.core.resources.leases import HostLeaseSpec
    from sluice.leases import requests

    fields = {
        "type": "Host" if host else "VM",
        "count": count,
        "flavor": flavor,
        "site": site,
        "user": _own_name() if user is None else user.lower(),
        "sshKeys": read_keys(key or [_usual_key()]),
        "until": parse_end(duration, until, time.time()),
        "contact": contact,
    }
    try:
        spec = HostLeaseSpec.model_validate(fields)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        option = str(first["loc"][0]).replace("sshKeys", "key")
        raise SluiceError(f"Correct --{option}: {first['msg']}.") from None

    async def run(api: "Client") -> None:
        await requests.create(api, _key(namespace, name), spec)
        if wait:
            _print_logins(await requests.granted(api, Key(namespace, name), timeout, _tell))

    _run(kubeconfig, run)


@app.command("list")
def list_(
    output: tables.Output = tables.Format.TABLE,
    namespace: Namespace = "default",
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A")] = False,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Show leases, their ends and their logins."""
    from sluice.core.resources.leases import HostLease

    scope = "" if all_namespaces else namespace
    bodies = options.with_api(kubeconfig, lambda api: api.items(HostLease.KIND, scope))
    leases = [HostLease.model_validate(body) for body in bodies]
    if output is tables.Format.JSON:
        shown = [
            {**item.key._asdict(), "spec": item.spec.to_json(), "status": item.status.to_json()}
            for item in leases
        ]
        tables.print_json(version=1, leases=shown)
        return
    rows = [["LEASE", "TYPE", "PHASE", "SITE", "UNTIL", "LOGIN", "NOTE"]]
    for lease in leases:
        status = lease.status
        notes = [item.message for item in status.conditions if item.status != "True"]
        logins = [f"{m.account}@{m.address}" for m in status.machines if m.account] or [""]
        cells = [str(lease.key) if all_namespaces else lease.key.name, lease.spec.type]
        cells += [status.phase or "", status.site or "", status.until or lease.spec.until]
        rows.append([cell or "-" for cell in (*cells, logins[0], " ".join(filter(None, notes)))])
        rows += [[""] * len(cells) + [login, ""] for login in logins[1:]]
    tables.print_rows(rows)


@app.command()
def renew(
    name: Name,
    duration: For = None,
    until: Until = None,
    timeout: Timeout = 1200,
    namespace: Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Put off a lease's end. In the grace period, this also resumes its VMs."""
    from sluice.leases import requests

    end, key = parse_end(duration, until, time.time()), _key(namespace, name)
    _print_logins(_run(kubeconfig, lambda api: requests.renew(api, key, end, timeout, _tell)))


@app.command()
def wake(
    name: Name,
    timeout: Timeout = 1200,
    namespace: Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Resume VMs that a rule has suspended, and print how to log in."""
    from sluice.leases import requests

    lease = _run(kubeconfig, lambda api: requests.wake(api, _key(namespace, name), timeout, _tell))
    _print_logins(lease)


@app.command()
def release(
    name: Name,
    timeout: Timeout = 300,
    namespace: Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Give the machines back now. Your files on them are lost, with no grace period."""
    from sluice.leases import requests

    _run(kubeconfig, lambda api: requests.release(api, _key(namespace, name), timeout))
    _known_hosts(Key(namespace, name)).unlink(missing_ok=True)
    print(f"{name} is released.")


def parse_end(duration: str | None, until: str | None, now: float) -> str:
    if (duration is None) == (until is None):
        raise SluiceError("Give either --for, such as 8h, or --until, such as 2030-01-31T12:00Z.")
    if duration is not None:
        if (seconds := clock.parse_duration(duration)) is None:
            raise SluiceError(f"Cannot read --for {duration!r}. Give units: 90m, 8h or 2d12h.")
        end = now + seconds
    else:
        try:
            end = clock.parse_time(until or "")
        except ValueError:
            remedy = "Give a time with its zone, such as 2030-01-31T12:00Z."
            raise SluiceError(f"Cannot read --until {until!r}. {remedy}") from None
    if not now < math.floor(end) < now + _LONGEST_YEARS * 366 * 86400:
        raise SluiceError(f"The end must lie in the future, and within {_LONGEST_YEARS} years.")
    return clock.format_time(math.floor(end))


def read_keys(paths: list[pathlib.Path]) -> list[str]:
    from sluice.leases import keys

    found = []
    for path in paths:
        try:
            with path.expanduser().open("rb") as file:
                found += keys.read(file.read(keys.MAX_FILE_BYTES + 1))
        except OSError as error:
            raise SluiceError(f"Cannot read {path}: {error.strerror}. Correct --key.") from None
        except keys.InvalidKey as error:
            raise SluiceError(f"{path}: {error}") from None
    return list(dict.fromkeys(found))


def _usual_key() -> pathlib.Path:
    for name in _USUAL_KEYS:
        if (path := pathlib.Path.home() / ".ssh" / f"{name}.pub").exists():
            return path
    raise SluiceError("~/.ssh has no public key. Give --key, or run `ssh-keygen -t ed25519`.")


def _own_name() -> str:
    from sluice.core.resources.leases import MAX_USER_LENGTH

    try:
        name = re.sub(r"[^a-z0-9_]+", "-", getpass.getuser().lower())
    except (KeyError, OSError):
        raise SluiceError("Your login name is unknown. Give --user.") from None
    return name.strip("-_")[:MAX_USER_LENGTH]


def _key(namespace: str, name: str) -> Key:
    return Key(checked_name(namespace), checked_name(name))


def _run(
    kubeconfig: pathlib.Path | None, action: Callable[["Client"], Awaitable[options.T]]
) -> options.T:
    try:
        return options.with_api(kubeconfig, action)
    except KeyboardInterrupt:
        print("\nThe request stands. `sluice lease list` shows how far it is.", file=sys.stderr)
        raise typer.Exit(130) from None


def _tell(message: str) -> None:
    print(tables.printable(message), file=sys.stderr, flush=True)


def _known_hosts(key: Key) -> pathlib.Path:
    """Apart from the person's own, as the next machine at an address has another key."""
    return pathlib.Path.home() / ".cache/sluice/leases" / key.namespace / key.name[:200]


def _print_logins(lease: "HostLease") -> None:
    from sluice.leases import logins

    _tell(f"{lease.key.name} is yours until {lease.status.until}.")
    path: pathlib.Path | None = _known_hosts(lease.key)
    try:
        assert path
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_text(logins.known_hosts(lease))
    except OSError as error:
        _tell(f"Cannot write {path}: {error.strerror}. `sluice lease list -o json` has host keys.")
        path = None
    for command in logins.commands(lease, path):
        print(command)
