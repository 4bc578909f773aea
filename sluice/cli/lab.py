"""`sluice lab`."""

import os
import pathlib
import sys
from typing import Annotated

import typer

from sluice.core import local_lab
from sluice.core.errors import SluiceError
from sluice.lab import layout

app = typer.Typer(help="A local lab of real parts. Needs root.", no_args_is_help=True)


@app.command()
def up(
    hosts: Annotated[
        int | None,
        typer.Option(min=1, max=layout.MAX_HOSTS, help=f"By default, {layout.DEFAULT_HOSTS}."),
    ] = None,
    stock: Annotated[
        int, typer.Option(min=0, help="How many of them have no Slurm packages installed.")
    ] = 0,
    suite: Annotated[
        str | None,
        typer.Option(help="Debian's bookworm, trixie (the default) or testing."),
    ] = None,
) -> None:
    """Start the lab, or restart the stopped parts of a running one."""
    from sluice.lab import lab

    lab.up(hosts, stock, suite and suite.lower())
    print("The lab is up. Try `sluice lab kubectl get hosts`.")


@app.command()
def down() -> None:
    """Stop the lab and remove all but its download cache."""
    from sluice.lab import lab

    lab.down()
    print("The lab is down.")


@app.command()
def demo(
    balance: Annotated[
        bool, typer.Option("--balance", help="Then let a Balancer move Hosts.")
    ] = False,
) -> None:
    """Start the lab, build a Slurm cluster in it, and run a pod there."""
    from sluice.lab import demo

    demo.run(balance=balance)


@app.command(context_settings={"allow_interspersed_args": False})
def shell(
    command: Annotated[list[str] | None, typer.Argument(help="By default, bash.")] = None,
    docker: Annotated[
        bool, typer.Option("--docker", help="Use this machine's Docker, and the stock images.")
    ] = False,
) -> None:
    """Start a lab that has only hosts, and open a shell there with kind, clusterctl and Helm."""
    from sluice.lab.workstation import shell

    shell.run(command or [], with_docker=docker)


@app.command()
def status() -> None:
    """Show each part of the lab. Fails if one has stopped, but for hosts that are switched off."""
    from sluice.lab import hosts, lab

    parts = {
        name: "running" if running else "off" if hosts.is_switched_off(name) else "stopped"
        for name, running in lab.status().items()
    }
    for name, state in parts.items():
        print(f"{name:<26}{state}")
    print(f"\nAPI server  {local_lab.published_server()}\nLogs        {layout.LOGS}")
    raise typer.Exit(int("stopped" in parts.values()))


@app.command()
def kubeconfig(
    path: Annotated[bool, typer.Option("--path", help="Print the file's path instead.")] = False,
) -> None:
    """Print the lab administrator's kubeconfig."""
    from sluice.lab import lab

    lab.require_up()
    print(layout.KUBECONFIG if path else layout.KUBECONFIG.read_text().rstrip())


@app.command(
    add_help_option=False,
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False},
)
def kubectl(arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run kubectl against the lab."""
    from sluice.lab import kubectl, lab

    lab.require_up()
    argv = kubectl.command(*(arguments or []))
    os.execv(argv[0], argv)


@app.command()
def load(
    archive: Annotated[pathlib.Path, typer.Argument(metavar="IMAGE.tar")],
    name: Annotated[str | None, typer.Option(help="NAME:TAG, if not the archive's own.")] = None,
) -> None:
    """Put an image from `docker save`, or an OCI archive, in the lab's registry."""
    from sluice.lab import lab, registry

    lab.require_up()
    print(registry.load(archive, name))


@app.command()
def scheduler() -> None:
    """Run a throwaway API server and scheduler until Ctrl-D, and print their kubeconfig's path."""
    from sluice.lab import scratch

    with scratch.control_plane() as plane:
        print(plane.kubeconfig, flush=True)
        sys.stdin.read()


@app.command()
def kill(part: str) -> None:
    """Crash one part of the lab, with SIGKILL. `sluice lab up` starts it again."""
    from sluice.lab import lab, services

    lab.require_up()
    services.kill(part)


@app.command()
def reimage(
    host: str,
    stock: Annotated[bool, typer.Option("--stock", help="Without Slurm's packages.")] = False,
) -> None:
    """Reinstall a host. It comes back with a new SSH host key, which is printed."""
    from sluice.lab import lab

    print(lab.reimage(host, stock=stock))


@app.command()
def sites(
    far: Annotated[int, typer.Option(min=1, help="How many free hosts go to the far site.")] = 2,
    cut: Annotated[bool, typer.Option("--cut", help="Cut the link between the sites.")] = False,
    restore: Annotated[bool, typer.Option("--restore", help="Restore the link.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Make the lab one site again.")] = False,
) -> None:
    """Split the running lab into the sites `near` and `far`, with WireGuard between them."""
    from sluice.lab import lab, sites

    if cut + restore + undo > 1:
        raise SluiceError("Give only one of --cut, --restore and --undo.")
    lab.require_up()
    if undo:
        sites.undo()
        print("The lab has one site.")
    elif cut or restore:
        sites.set_link(up=restore)
        print(f"The link is {'up' if restore else 'cut'}.")
    else:
        sites.split(far)
        print(
            f"Site {sites.FAR} has {', '.join(sites.far_hosts())}, and site {sites.NEAR} the rest. "
            "To watch the link:\n"
            f"  ip netns exec {sites.router(sites.NEAR)} tcpdump -ni {sites.LINK}"
        )


@app.command()
def vms(
    remove: Annotated[bool, typer.Option("--remove", help="Take them away again.")] = False,
) -> None:
    """Give the lab hypervisors, and a Site that makes virtual machines on them."""
    from sluice.lab import vms

    if remove:
        vms.remove()
        print("The hypervisors are gone.")
    else:
        vms.add()
        print(f"The Site `{vms.SITE}` is ready. Try `sluice lab kubectl get sites`.")


@app.command()
def strict(
    code: Annotated[bool, typer.Option("--code", help="Print ada's one-time code.")] = False,
    sign: Annotated[
        int | None,
        typer.Option(min=1, max=86400, metavar="SECONDS", help="Certify ada's key for so long."),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take it away again.")] = False,
) -> None:
    """Give the lab a Slurm cluster to attach, which has the rules of a national centre."""
    from sluice.lab.strict import logins, site

    if code + bool(sign) + remove > 1:
        raise SluiceError("Give only one of --code, --sign and --remove.")
    if remove:
        site.remove()
        print("The strict site is gone.")
        return
    site.add()
    if code or sign:
        print(logins.sign(sign) if sign else logins.code())
    else:
        print("The strict site is ready. Try `sluice attach strict-robot`.")
