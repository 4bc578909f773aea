"""`sluice host`."""

import enum
from typing import Annotated

import typer

from sluice.cli import options, tables
from sluice.cli.hosts import joining, registering
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Key

app = typer.Typer(help="Add, list, switch and remove the pool's Hosts.", no_args_is_help=True)
app.command()(registering.discover)
app.command()(registering.add)
app.command()(registering.remove)
app.command()(joining.invite)
app.command()(joining.requests)
app.command()(joining.approve)
app.command()(joining.deny)


@app.command("list")
def list_hosts(
    quarantined: Annotated[bool, typer.Option("--quarantined", help="Only those.")] = False,
    output: tables.Output = tables.Format.TABLE,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """List the Hosts, with the reason for each quarantine."""
    found = options.with_api(kubeconfig, lambda api: tables.read_hosts(api, namespace))
    shown = [view for view in found if not quarantined or view.phase == "Quarantined"]
    tables.print_hosts(shown, output)


@app.command()
def retry(
    name: str, namespace: options.Namespace = "default", kubeconfig: options.Kubeconfig = None
) -> None:
    """Clean a quarantined or abandoned Host again, or boot one that is set aside."""
    from sluice.moves import requests

    done = options.with_api(kubeconfig, lambda api: requests.retry(api, Key(namespace, name)))
    print(f"{name} is being {done}. `sluice host list` shows the result.")


@app.command()
def clean(
    name: str,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be removed, and what left.")
    ] = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Clean a Host whose claim is over or, for any Host, show what cleaning would do."""
    if not dry_run:
        retry(name, namespace, kubeconfig)
        return
    from capi_provider.hosts import playbooks

    key, request = Key(namespace, name), {"action": "preview"}
    found = options.with_api(
        kubeconfig, lambda api: playbooks.ask_once(api, key, request), reach_hosts=True
    )
    if found["claim"] is None:
        print(f"{name} has no claim on record, so cleaning would change nothing.")
        return
    if found["waitsFor"]:
        print(f"Cleaning would first wait for these to end: {', '.join(found['waitsFor'])}.")
    titles = {"removed": "Would remove or put back", "left": "Would leave, as not the claim's"}
    for field, title in titles.items():
        print(f"{title}:", *map(playbooks.printable, found[field] or ["nothing"]), sep="\n  ")


class PowerState(enum.StrEnum):
    ON = "on"
    OFF = "off"


@app.command()
def power(
    name: str,
    wish: Annotated[PowerState, typer.Argument(case_sensitive=False)],
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Switch a Host on, or a free one off. A Machine that needs it wakes it again."""
    from sluice.moves import requests

    key, online = Key(namespace, name), wish is PowerState.ON
    options.with_api(kubeconfig, lambda api: requests.switch(api, key, online=online))
    print(f"{name} is being switched {wish}. `sluice host list` shows the result.")


@app.command()
def release(
    name: str,
    force: Annotated[bool, typer.Option("--force", help="Required.")] = False,
    namespace: options.Namespace = "default",
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Return a quarantined Host to the pool although it is not verified clean."""
    from sluice.moves import requests

    if not force:
        raise SluiceError(
            f"Releasing ends whatever still runs on {name}, and the next owner gets what cannot "
            "be removed. Pass --force to accept that, or use `sluice host retry`."
        )
    options.with_api(kubeconfig, lambda api: requests.force_release(api, Key(namespace, name)))
    print(f"{name} is being released.")
