"""The lab's hosts: Debian systems under systemd-nspawn, each with its own disk and keys."""

import pathlib
import shutil

from sluice.core import pki
from sluice.core.errors import SluiceError
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json
from sluice.lab import (
    bmcs,
    certificates,
    commands,
    kubectl,
    layout,
    lived_in,
    network,
    pod_network,
    services,
)

_DISKS = layout.STATE / "hosts"
_ADMIN_ID = 1000
# The manager's checks of a wrong key must not lock out the other clients at its address.
_NO_PENALTIES = "PerSourcePenalties no\n"
_KUBELET_CERTIFICATE = "etc/ssl/kubelet.pem"
# Hosts share the machine's kernel, and have no network but the lab's.
MASKED = (
    "systemd-sysctl.service",
    "systemd-modules-load.service",
    "systemd-binfmt.service",
    "console-getty.service",
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "fstrim.timer",
)


def create_shared() -> None:
    """A bind mount stands in for a shared file system."""
    new_key(layout.SSH_KEY, "lab")
    for folder in (layout.SHARED, layout.SHARED / "home"):
        folder.mkdir()
    layout.SHARED.chmod(0o1777)
    layout.SMALL_DISK.mkdir()
    commands.run("mount", "-t", "tmpfs", "-o", "size=256m", layout.NAME, layout.SMALL_DISK)
    for account, uid in layout.ACCOUNTS.items():
        home = layout.SHARED / "home" / account
        key = layout.STATE / f"ssh-key-{account}"
        new_key(key, account)
        (home / ".ssh").mkdir(mode=0o700, parents=True)
        shutil.copy(f"{key}.pub", home / ".ssh/authorized_keys")
        home.chmod(0o700)
        commands.run("chown", "-R", f"{uid}:{uid}", home)
    hosts = [
        f"Host {layout.host_name(i)}\n  HostName {layout.host_address(i)}"
        for i in range(layout.MAX_HOSTS)
    ]
    keys = f"Host *\n  IdentityFile {layout.STATE}/ssh-key-%r\n  UserKnownHostsFile /dev/null\n"
    strict = f"Include {layout.STRICT}/ssh_config"
    layout.SSH_CONFIG.write_text("\n".join([strict, *hosts, keys]))


def index_of(name: str) -> int:
    if not (_DISKS / name / "upper").is_dir():
        raise SluiceError(f"The lab has no host named {name!r}. `sluice lab status` lists them.")
    return int(name.removeprefix("host-"))


def boot(index: int, image: pathlib.Path, programs: pathlib.Path) -> None:
    """Give the host a new disk, with a new host key, and start it."""
    name = layout.host_name(index)
    root = new_disk(name, _DISKS)
    _personalize(root, image, index)
    binds = [f"--bind={layout.SHARED}:/shared", f"--bind-ro={programs}:/opt/kubernetes"]
    binds.append(f"--bind-ro={pod_network.SOURCE}:/usr/local/lib/gateway")
    if layout.BARE.exists():
        _for_any_cluster(root)
        (root.parent / "images").mkdir()
        binds.append(f"--bind={root.parent}/images:/var/lib/containerd")
    start(name, _DISKS, str(image), layout.host_namespace(index), binds)


def new_disk(name: str, disks: pathlib.Path) -> pathlib.Path:
    """Return the folder whose files lie over the image's."""
    disk = disks / name
    if disk.exists():
        services.kill(name)
        shutil.rmtree(disk)
    for part in ("upper", "work", "root"):
        (disk / part).mkdir(parents=True)
    root = disk / "upper"
    (root / "etc/systemd/system").mkdir(parents=True)
    for unit in MASKED:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    return root


def start(name: str, disks: pathlib.Path, layers: str, namespace: str, binds: list[str]) -> None:
    script: list[commands.Word] = ["unshare", "--mount", "sh", layout.DATA / "boot-host.sh"]
    argv = [*script, name, layers, disks / name, network.path(namespace), *binds]
    services.start(name, argv, namespace=namespace)


def write(root: pathlib.Path, files: dict[str, str]) -> None:
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def set_modes(root: pathlib.Path, *secrets: str) -> None:
    commands.run("chmod", "-R", "a+rX,go-w", root)
    for secret in ("etc/shadow", *secrets):
        (root / secret).chmod(0o600)
    (root / "etc/sudoers.d/lab").chmod(0o440)
    commands.run("chown", "-R", f"{_ADMIN_ID}:{_ADMIN_ID}", root / "home" / layout.SSH_USER)


def new_key(file: pathlib.Path, comment: str = "") -> None:
    commands.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", comment, "-f", file)


def is_switched_off(name: str) -> bool:
    """As opposed to crashed. Such a host is left for Sluice to wake."""
    return (_DISKS / name / "off").exists() and not services.running(name)


def cut_power(name: str) -> None:
    services.kill(name)
    (_DISKS / name / "off").touch()


def wait(index: int) -> None:
    scan = [*network.enter(), "ssh-keyscan", "-T", "2", "-t", "ed25519", layout.host_address(index)]
    services.wait_until_ready(layout.host_name(index), lambda: commands.run(*scan))


def register(count: int) -> None:
    key = {"ssh-privatekey": layout.SSH_KEY.read_text()}
    type_ = "kubernetes.io/ssh-auth"
    secret = kubectl.manifest(kinds.SECRET, layout.SSH_SECRET, type=type_, stringData=key)
    kubectl.apply([secret, bmcs.secret(), *map(manifest, range(count))])


def manifest(index: int) -> Json:
    name = layout.host_name(index)
    spec = {
        "address": layout.host_address(index),
        "user": layout.SSH_USER,
        "sshKeySecretRef": {"name": layout.SSH_SECRET},
        "power": bmcs.settings(index),
    }
    host = kubectl.manifest(Host.KIND, name, spec=spec)
    host["metadata"]["labels"] = {"sluice.dev/pool": "lab", "sluice.dev/host": name}
    return host


def _personalize(root: pathlib.Path, image: pathlib.Path, index: int) -> None:
    shutil.copytree(layout.DATA / "host", root, dirs_exist_ok=True)
    secrets = pod_network.secret_files()
    homes = {name: f"/shared/home/{name}" for name in layout.ACCOUNTS}
    people = accounts(image, lived_in.ACCOUNTS | layout.ACCOUNTS, homes)
    write(root, _identity(image, index) | people | pod_network.files(index) | secrets)
    # Older releases of sshd have no penalties, and do not start with the setting.
    if (image / "usr/lib/openssh/sshd-session").exists():
        with (root / "etc/ssh/sshd_config.d/lab.conf").open("a") as settings:
            settings.write(_NO_PENALTIES)
    set_modes(root, _KUBELET_CERTIFICATE, *secrets)
    new_key(root / "etc/ssh/ssh_host_ed25519_key")
    for script in ("with-cgroups", "job-memory", "ethtool", "pod-routes"):
        (root / "usr/local/sbin" / script).chmod(0o755)
    for program in ("kubeadm", "kubelet"):
        (root / "usr/local/sbin" / program).symlink_to(f"/opt/kubernetes/{program}")
    lived_in.furnish(root, image, index)


def _for_any_cluster(root: pathlib.Path) -> None:
    """In place of what ties a kubelet to the lab's own Kubernetes."""
    kubeadm = root / "usr/local/sbin/kubeadm"
    kubeadm.unlink()
    shutil.copytree(layout.DATA / "bare", root, dirs_exist_ok=True)
    kubeadm.chmod(0o755)
    use_overlays(root)
    (root / "etc/systemd/system/gateway.service").symlink_to("/dev/null")


def use_overlays(root: pathlib.Path) -> None:
    """Where containerd's folder is on a real disk, it need not copy each image for each pod."""
    settings = root / "etc/containerd/lab.toml"
    settings.write_text(settings.read_text().replace('"native"', '"overlayfs"'))


def _identity(image: pathlib.Path, index: int) -> dict[str, str]:
    peers = [
        f"{layout.host_address(i)} {lived_in.own_name(i)} {layout.host_name(i)}"
        for i in range(layout.MAX_HOSTS)
    ]
    known = ["127.0.0.1 localhost", f"{layout.ADDRESS} {layout.DOMAIN}", *peers, ""]
    source = f"deb [trusted=yes] http://{layout.DOMAIN}:{layout.APT_PORT}"
    kubelet = pki.issue(certificates.authority(), "kubelet", serves=[layout.host_address(index)])
    return {
        _KUBELET_CERTIFICATE: kubelet.certificate + kubelet.key,
        "etc/hostname": f"{lived_in.own_name(index)}\n",
        "etc/machine-id": f"{layout.host_uuid(index).hex}\n",
        "etc/hosts": "\n".join(known),
        "etc/resolv.conf": "nameserver 127.0.0.1\n",
        "etc/apt/sources.list": f"{source} ./\n{source}/extra ./\n",
        **trust(image),
    }


def trust(image: pathlib.Path) -> dict[str, str]:
    """The files by which a host trusts the lab's registry."""
    bundle, authority = "etc/ssl/certs/ca-certificates.crt", certificates.CA.read_text()
    return {
        "usr/local/share/ca-certificates/lab.crt": authority,
        bundle: (image / bundle).read_text() + authority,
    }


def accounts(image: pathlib.Path, uids: dict[str, int], homes: dict[str, str]) -> dict[str, str]:
    """The files that add these, and the admin, to the image's."""
    admin = layout.SSH_USER
    files = {name: (image / name).read_text() for name in ("etc/passwd", "etc/group", "etc/shadow")}
    for name, uid in {admin: _ADMIN_ID, **uids}.items():
        home = homes.get(name, f"/home/{name}")
        files["etc/passwd"] += f"{name}:x:{uid}:{uid}::{home}:/bin/bash\n"
        files["etc/group"] += f"{name}:x:{uid}:\n"
        files["etc/shadow"] += f"{name}:*:20000::::::\n"
    return files | {
        "etc/sudoers.d/lab": f"{admin} ALL=(ALL:ALL) NOPASSWD: ALL\n",
        f"home/{admin}/.ssh/authorized_keys": layout.SSH_KEY.with_suffix(".pub").read_text(),
    }


def reimage(name: str, image: pathlib.Path, programs: pathlib.Path) -> str:
    """Return the new public host key."""
    index = index_of(name)
    boot(index, image, programs)
    wait(index)
    return (_DISKS / name / "upper/etc/ssh/ssh_host_ed25519_key.pub").read_text().strip()
