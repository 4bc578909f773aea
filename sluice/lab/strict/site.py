"""Adds the strict site to the running lab, and takes it away.

the lab's br0 ─ login node ─ its own bridge ─ compute nodes, which have no route further
"""

import concurrent.futures
import contextlib
import pathlib
import secrets
import shutil

from sluice.core.errors import SluiceError
from sluice.lab import commands, hosts, lab, layout, network, services
from sluice.lab.build import debian, runtimes
from sluice.lab.strict import logins
from sluice.lab.strict.logins import LOGIN

NODES = ("strict-1", "strict-2")
# On the site's own network.
ADDRESSES = {name: f"10.79.0.{number}" for number, name in enumerate((LOGIN, *NODES), 1)}
HOMES_MIB = 64
SCRATCH = layout.STRICT_HOMES.with_name("scratch")
_PORT = "to-strict"
_COMPLETE = layout.STRICT / "complete"
_MOUNTS = ("shared@users", "shared@scratch", "shared@shared")
_CONTROLLER = ("accounting", "slurmdbd", "associations", "slurmctld", "tinyproxy")


def add() -> None:
    """Safe to repeat. A site that runs is left as it is."""
    lab.require_up()
    if _COMPLETE.exists():
        for name in ADDRESSES:
            services.resume(name)
    else:
        remove()
        _create()
    services.wait_until_ready(LOGIN, _is_ready)
    _COMPLETE.touch()


def remove() -> None:
    lab.require_up()
    # At once, as a namespace's devices outlast it for a moment.
    with contextlib.suppress(SluiceError):
        network.configure(layout.NAME, f"link delete {_PORT}")
    for name in ADDRESSES:
        services.remove(name)
        if network.path(namespace(name)).exists():
            commands.run("ip", "netns", "delete", namespace(name))
    if layout.STRICT_HOMES.is_mount():
        commands.run("umount", "--lazy", layout.STRICT_HOMES)
    if layout.STRICT.exists():
        shutil.rmtree(layout.STRICT)


def namespace(name: str) -> str:
    return f"{layout.NAME}-{name}"


def as_admin(name: str) -> list[str]:
    """The prefix that gives a command to the admin's shell on a host."""
    options = ["-F/dev/null", "-oUserKnownHostsFile=/dev/null", "-oStrictHostKeyChecking=no"]
    options += ["-oLogLevel=ERROR", "-oBatchMode=yes", "-oConnectTimeout=5", f"-i{layout.SSH_KEY}"]
    # Commands share a login, which costs several times what most of them do.
    options += ["-oControlMaster=auto", "-oControlPersist=10m", f"-S{layout.STRICT}/ssh-to-%h"]
    login = f"{layout.SSH_USER}@{ADDRESSES[name]}"
    return [*network.enter(namespace(LOGIN)), "ssh", *options, login]


def _is_ready() -> bool:
    states = commands.run(*as_admin(LOGIN), "sudo sinfo -hN -p short -o %T").split()
    return len(states) == len(NODES) and set(states) <= {"idle", "mixed", "allocated"}


def _create() -> None:
    trees = debian.trees()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        building = pool.submit(runtimes.binds)
        layer = debian.strict_layer(trees)
        software = building.result()
    with commands.step("Starting the strict site"):
        layout.STRICT_HOMES.mkdir(parents=True)
        logins.create()
        _create_folders()
        _create_network()
        binds = [
            f"--bind={SCRATCH.parent}:/srv/private/exports",
            f"--bind={layout.SHARED}:/srv/private/exports/shared",
            *(f"--bind-ro={folder}:{target}" for target, folder in software.items()),
        ]
        munge_key = secrets.token_hex(64)
        for name in ADDRESSES:
            root = hosts.new_disk(name, layout.STRICT)
            _personalize(root, name, layer, trees.prepared, munge_key)
            hosts.start(name, layout.STRICT, f"{layer}:{trees.prepared}", namespace(name), binds)


def _create_folders() -> None:
    size = f"size={HOMES_MIB}m,mode=755"
    commands.run("mount", "-t", "tmpfs", "-o", size, layout.NAME, layout.STRICT_HOMES)
    for account, uid in logins.ACCOUNTS.items():
        home, public = layout.STRICT_HOMES / account, logins.key(account).with_suffix(".pub")
        hosts.write(home, {".ssh/authorized_keys": public.read_text()})
        (SCRATCH / account).mkdir(parents=True)
        commands.run("chown", "-R", f"{uid}:{uid}", home, SCRATCH / account)
        commands.run("chmod", "-R", "go=", home, SCRATCH / account)
    SCRATCH.chmod(0o755)


def _create_network() -> None:
    uids = f"{min(logins.ACCOUNTS.values())}-{max(logins.ACCOUNTS.values())}"
    ports = (443, layout.PRIVATE_REGISTRY_PORT, layout.API_PORT)
    login = [
        f"link add eth0 type veth peer name {_PORT} netns {layout.NAME}",
        *network.raised("eth0", logins.ADDRESS),
        "link add br0 type bridge",
        *network.raised("br0", ADDRESSES[LOGIN]),
        # People reach the registry only through the proxy, also from here.
        *(f"rule add uidrange {uids} ipproto tcp dport {port} prohibit" for port in ports),
    ]
    network.add(namespace(LOGIN), login)
    network.configure(layout.NAME, f"link set {_PORT} master br0 up")
    for name in NODES:
        pair = f"link add eth0 type veth peer name {name} netns {namespace(LOGIN)}"
        network.add(namespace(name), [pair, *network.raised("eth0", ADDRESSES[name])])
        network.configure(namespace(LOGIN), f"link set {name} master br0 up")


def _personalize(
    root: pathlib.Path, name: str, layer: pathlib.Path, image: pathlib.Path, munge_key: str
) -> None:
    shutil.copytree(layout.DATA / "strict", root, dirs_exist_ok=True)
    known = ["127.0.0.1 localhost", *(f"{address} {host}" for host, address in ADDRESSES.items())]
    known += [f"{ADDRESSES[LOGIN]} proxy", f"{layout.ADDRESS} {layout.DOMAIN}", ""]
    script = "usr/local/sbin/job-memory"
    units = (*_MOUNTS, "munge", *(_CONTROLLER if name == LOGIN else ["slurmd"]))
    wanted = " ".join(f"{unit}.service" for unit in units)
    files = {
        "etc/hostname": f"{name}\n",
        "etc/machine-id": f"{secrets.token_hex(16)}\n",
        "etc/hosts": "\n".join(known),
        "etc/resolv.conf": "nameserver 127.0.0.1\n",
        "etc/munge/munge.key": munge_key,
        "etc/systemd/system/multi-user.target.d/site.conf": f"[Unit]\nWants={wanted}\n",
        script: (layout.DATA / "host" / script).read_text(),
    }
    homes = {account: f"/users/{account}" for account in logins.ACCOUNTS}
    hosts.write(root, files | hosts.trust(image) | hosts.accounts(layer, logins.ACCOUNTS, homes))
    hosts.set_modes(root)
    (root / script).chmod(0o755)
    hosts.new_key(root / "etc/ssh/ssh_host_ed25519_key")
    if name == LOGIN:
        logins.admit(root)
