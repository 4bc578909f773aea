"""A Site in the running lab, whose machines are real guests of two hypervisors."""

import concurrent.futures
import shutil

from sluice.core.errors import SluiceError
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json
from sluice.core.resources.sites import Site
from sluice.lab import commands, hypervisors, kubectl, lab, layout, preflight, services
from sluice.lab.build import debian, guests

SITE = "vms"
POOL = "vms"
_SECRET = "lab-libvirt"
_LOGIN = {"ca.crt": "cacert.pem", "tls.crt": "clientcert.pem", "tls.key": "clientkey.pem"}


def add() -> None:
    """Safe to repeat. Guests that run are left running."""
    lab.require_up()
    if (layout.STATE / "suite").read_text() != debian.SUITE:
        raise SluiceError(f"The guests are of {debian.SUITE}. Start the lab without --suite.")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        client = pool.submit(_install_virsh)
        built = guests.build()
        client.result()
    with commands.step("Starting two hypervisors"):
        if set(hypervisors.ADDRESSES) <= set(services.names()):
            hypervisors.resume()
        else:
            hypervisors.remove()
            hypervisors.start(built)
        _resolve_names_at(layout.ADDRESS)
        hypervisors.wait()
        kubectl.apply([secret(), site()])
        try:
            kubectl.run("wait", "--for=condition=Ready", "site", SITE, "--timeout=60s")
        except SluiceError as error:
            raise SluiceError(f"{error}\n{kubectl.run('get', 'sites', '-o', 'wide')}") from error


def remove() -> None:
    lab.require_up()
    hosts = kubectl.get("hosts")["items"]
    if names := [host["metadata"]["name"] for host in hosts if host["spec"].get("site") == SITE]:
        raise SluiceError(
            f"The Site {SITE} still has {', '.join(names)}. Delete those Hosts first."
        )
    kubectl.run("delete", "site", SITE, "--ignore-not-found", "--timeout=60s")
    kubectl.run("delete", "secret", _SECRET, "--ignore-not-found")
    _resolve_names_at("127.0.0.1")
    hypervisors.remove()


def secret() -> Json:
    login = {entry: (hypervisors.CLIENT / name).read_text() for entry, name in _LOGIN.items()}
    return kubectl.manifest(kinds.SECRET, _SECRET, stringData=login)


def site() -> Json:
    machines = [
        {"name": name, "uri": hypervisors.uri(name), "cpus": 4, "memoryMiB": 2048}
        for name in hypervisors.ADDRESSES
    ]
    spec = {
        "quota": {"instances": 4},
        "hourlyPrice": 0.05,
        "credentialsSecretRef": {"name": _SECRET},
        "driver": {"libvirt": {"hypervisors": machines, "bridge": "br0", "allowEmulation": True}},
        "machines": {
            "image": guests.IMAGE,
            "flavors": [{"name": "small", "cpus": 1, "memoryMiB": 512}],
            "sshKeySecretRef": {"name": layout.SSH_SECRET},
            "labels": {"sluice.dev/pool": POOL},
            "packages": ["munge", "slurmd", "slurm-client"],
        },
    }
    return kubectl.manifest(Site.KIND, SITE, spec=spec)


def _install_virsh() -> None:
    """For the lab's manager, which is a process of this machine."""
    if shutil.which("virsh"):
        return
    if not shutil.which("apt-get"):
        raise SluiceError("The hypervisors need virsh. Install libvirt's client, then try again.")
    preflight.apt_install("libvirt-clients")


def _resolve_names_at(address: str) -> None:
    """In place, which a running host's overlay allows for a file that is in its upper layer."""
    for file in layout.STATE.glob("hosts/*/upper/etc/resolv.conf"):
        file.write_text(f"nameserver {address}\n")
