"""A hypervisor's tree, and the disk image that its guests start from."""

import concurrent.futures
import itertools
import pathlib
import shutil
from typing import NamedTuple

from sluice.lab import commands, layout
from sluice.lab.build import debian
from sluice.lab.build.cache import cached

IMAGE = "debian.qcow2"
_HYPERVISOR = (
    "libvirt-daemon libvirt-daemon-driver-qemu libvirt-daemon-driver-storage qemu-system-x86 "
    "qemu-utils dnsmasq-base syslinux syslinux-common mtools e2fsprogs fdisk"
)
_GUEST = "cloud-init busybox-static qemu-guest-agent"
# Without KVM, each program that starts costs a guest a noticeable time. So of what systemd would
# start at boot, only these stay.
_UNITS = (
    "dbus.socket systemd-journald.service systemd-journald.socket "
    "systemd-journald-dev-log.socket systemd-tmpfiles-setup.service ssh.service"
)
_TARGETS = ("sysinit", "sockets", "timers", "local-fs", "multi-user", "graphical", "cloud-config")
_UNNEEDED = (
    "var/lib/apt/lists/* usr/share/doc/* usr/share/locale/* usr/share/man/* "
    # One would start cloud-init, after seconds spent looking for a cloud.
    "usr/lib/systemd/system-generators/* "
    "usr/lib/tmpfiles.d/*systemd-* usr/lib/tmpfiles.d/provision.conf "
    "etc/systemd/system/ssh*.wants "
    # Optional for cloud-init, which would only warn of mistakes with it.
    "usr/lib/python3/dist-packages/jsonschema"
)
_SCRIPTS = ("pack-guest.sh", "guest-init.sh")


class Built(NamedTuple):
    hypervisor: pathlib.Path
    image: pathlib.Path


def build() -> Built:
    trees = debian.trees()

    def tree(name: str, title: str, packages: str) -> pathlib.Path:
        inputs: list[object] = [trees.stock, packages]
        return cached(name, title, inputs, lambda folder: _install(folder, trees, packages))

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        installing = pool.submit(tree, "guest", "Installing cloud-init", _GUEST)
        hypervisor = tree("hypervisor", "Installing libvirt and QEMU", _HYPERVISOR)
        guest = installing.result()
    files = [*(layout.DATA / "guest").rglob("*"), *(layout.DATA / name for name in _SCRIPTS)]
    texts = sorted(file.read_text() for file in files if file.is_file())
    folder = cached(
        "disk",
        "Packing the guests' disk image",
        [guest, texts, _UNITS, _TARGETS, _UNNEEDED, _settings(), layout.ACCOUNTS],
        lambda folder: _pack(folder, guest, hypervisor),
    )
    return Built(hypervisor, folder / IMAGE)


def _install(folder: pathlib.Path, trees: debian.Trees, packages: str) -> None:
    debian._copy(trees.stock, folder)
    # With these, an update fetches only what has changed.
    debian._copy(trees.servers / "var/lib/apt/lists", folder / "var/lib/apt/lists")
    debian._apt(folder, "update")
    debian._apt(folder, "install", *packages.split())
    debian._apt(folder, "clean")


def _settings() -> dict[str, str]:
    return {
        "etc/hosts": "127.0.0.1 localhost\n",
        "etc/hostname": "debian\n",
        "etc/resolv.conf": f"nameserver {layout.ADDRESS}\n",
        "etc/machine-id": "",
        "etc/apt/sources.list": f"deb [trusted=yes] http://{layout.DOMAIN}:{layout.APT_PORT} ./\n",
    }


def _trim(root: pathlib.Path) -> None:
    doomed = [path for pattern in _UNNEEDED.split() for path in root.glob(pattern)]
    for folder, target in itertools.product(("etc", "usr/lib"), _TARGETS):
        wanted = root.glob(f"{folder}/systemd/system/{target}.target.wants/*")
        doomed += [link for link in wanted if link.name not in _UNITS.split()]
    commands.run("rm", "--recursive", "--", *doomed)


def _pack(folder: pathlib.Path, guest: pathlib.Path, hypervisor: pathlib.Path) -> None:
    root = folder / "root"
    root.mkdir()
    debian._copy(guest, root)
    _trim(root)
    commands.run("cp", "--recursive", "--no-preserve=mode", f"{layout.DATA}/guest/.", root)
    for path, text in _settings().items():
        (root / path).write_text(text)
    (root / "etc/udhcpc.sh").chmod(0o755)
    inside = debian.chroot(root)
    for name, uid in layout.ACCOUNTS.items():
        home = ("--create-home", f"--home-dir=/shared/home/{name}", "--shell=/bin/bash")
        commands.run(*inside, "useradd", f"--uid={uid}", "--user-group", *home, name)
    commands.run(*inside, "systemctl", "enable", "networking", "qemu-guest-agent")
    commands.run(*inside, "systemctl", "add-wants", "multi-user.target", "cloud-init.target")
    (work := folder / "work").mkdir()
    for name in _SCRIPTS:
        shutil.copy(layout.DATA / name, work)
    tools = debian.chroot(hypervisor, {"/mnt": work, "/media": root})
    commands.run(*tools, "sh", "/mnt/pack-guest.sh", env={"TMPDIR": "/tmp", "LC_ALL": "C"})
    (work / IMAGE).rename(folder / IMAGE)
    shutil.rmtree(root)
    work.rmdir()
