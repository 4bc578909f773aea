"""What makes the lab's hosts as awkward as a real site's. Each has an admin, and some have more."""

import os
import pathlib
import re
import shutil
import stat

from sluice.lab import layout

# By the index of a host, counted anew after each six.
FULL_NAME = {0, 1, 2}
LINKED_VAR_TMP = {1, 3, 5}
SLURM_UNDER_OPT = {2}
PACKAGED_SLURM_CONF = {0, 3}
FIREWALLD = {3}

# The owners of what `admin-things` runs.
ACCOUNTS = {"colleague": 1001, "storage": 64045}
PACKAGED_CONF = "# As a package ships it.\nClusterName=cluster\nSlurmctldHost=localhost\n"

_SESSIONS = "etc/pam.d/common-session"
_UNITS = "usr/local/lib/systemd/system"


def has(trait: set[int], index: int) -> bool:
    return index % layout.DEFAULT_HOSTS in trait


def own_name(index: int) -> str:
    """What the host calls itself, and so what a kubelet calls its Node."""
    name = layout.host_name(index)
    return f"{name}.{layout.DOMAIN}" if has(FULL_NAME, index) else name


def furnish(root: pathlib.Path, image: pathlib.Path, index: int) -> None:
    """`root` is the host's own layer over `image`."""
    (root / "usr/local/sbin/admin-things").chmod(0o755)
    _want(
        root, "multi-user.target", "admin-things@boot.service", f"/{_UNITS}/admin-things@.service"
    )
    # The unit of each bootstrap, so that more appears while the host is claimed.
    claim = "admin-things@claim.service"
    _want(root, "sluice-bootstrap.service", claim, f"/{_UNITS}/admin-things@.service")
    (root / "scratch").mkdir()
    (root / "scratch").chmod(0o1777)
    # With it, each of the many logins would start a service manager for its user.
    sessions = (image / _SESSIONS).read_text()
    (root / _SESSIONS).parent.mkdir(exist_ok=True)
    (root / _SESSIONS).write_text(re.sub(r".*pam_systemd.*\n", "", sessions))
    if has(LINKED_VAR_TMP, index):
        _link(root / "var/tmp", "/scratch")
    if not (image / "etc/slurm").exists():
        return
    if has(SLURM_UNDER_OPT, index):
        _move_slurm(root, image)
    if has(PACKAGED_SLURM_CONF, index):
        (root / "etc/slurm").mkdir(exist_ok=True)
        (root / "etc/slurm/slurm.conf").write_text(PACKAGED_CONF)
    if has(FIREWALLD, index):
        unit = "firewalld.service"
        _want(root, "multi-user.target", unit, f"/usr/lib/systemd/system/{unit}")


def _want(root: pathlib.Path, by: str, unit: str, file: str) -> None:
    _link(root / _UNITS / f"{by}.wants" / unit, file)


def _link(path: pathlib.Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def _move_slurm(root: pathlib.Path, image: pathlib.Path) -> None:
    """As a build from source is: off the usual PATH, and with no units."""
    lists = image.glob("var/lib/dpkg/info/slurm*.list")
    for name in {line for file in lists for line in file.read_text().splitlines()}:
        path = pathlib.Path(name.lstrip("/"))
        is_program = str(path.parent) in ("usr/bin", "usr/sbin")
        # The path of slurmstepd is compiled into slurmd.
        if is_program and not path.name.startswith("slurmstepd"):
            moved = root / "opt/slurm" / path.parent.name / path.name.removesuffix("-wlm")
            moved.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(image / path, moved)
            _hide(root / path)
            if path.name.endswith("-wlm"):
                _hide(root / path.with_name(moved.name))
        elif path.suffix == ".service" or str(path.parent) == "etc/init.d":
            _hide(root / path)
    (root / "etc/profile.d").mkdir(exist_ok=True)
    (root / "etc/profile.d/slurm.sh").write_text("PATH=/opt/slurm/bin:$PATH\n")


def _hide(path: pathlib.Path) -> None:
    """To an overlay, a device numbered zero means that the image's file is gone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.path.lexists(path):
        os.mknod(path, stat.S_IFCHR, 0)
