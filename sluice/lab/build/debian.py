"""The Debian trees: a stock host, a prepared host, an apt repository, and the lab's servers."""

import dataclasses
import pathlib
import shutil
import tempfile

from sluice.lab import commands, layout
from sluice.lab.build import programs
from sluice.lab.build.cache import cached

SUITE = "trixie"
# For their Slurm releases: 22.05, 24.11, and the newest.
SUITES = ("bookworm", SUITE, "testing")
_STOCK = "systemd systemd-sysv dbus openssh-server sudo python3 ca-certificates iproute2 procps"
# What the lab's repository offers, and a prepared host has already.
_POOL = (
    "munge slurmd slurmctld slurm-client slurmdbd slurm-wlm-mysql-plugin "
    "slurmrestd slurm-wlm-jwt-plugin mariadb-server-core mariadb-client-core "
    "containerd containernetworking-plugins iptables conntrack"
)
# A site's own software, which only some hosts run.
_SITE = "firewalld sssd-ldap libnss-sss slapd"
_SERVERS = "etcd-server docker-registry skopeo cloud-init apt-utils"
# Without the other dependencies of openipmi, which its simulator does not use.
_IPMI = "openipmi libopenipmi0t64 libgdbm6t64"
_EXTRA = "wireguard-tools wireguard-go keepalived"
_STRICT = "libpam-oath bindfs fuse3 tinyproxy environment-modules"
_DAEMONS = "munge slurmd slurmctld slurmdbd slurmrestd containerd"
_APT = ("apt-get", "--yes", "--no-install-recommends", "-o", "Dpkg::Options::=--force-unsafe-io")

# Binds each pair of folders that comes before "--" into the tree, and runs what follows there.
_CHROOT = """
root=$1; shift
mount -t proc proc "$root/proc" || exit
until [ "$1" = -- ]; do mount --bind "$1" "$root$2" || exit; shift 2; done; shift
exec chroot "$root" "$@"
"""


@dataclasses.dataclass(frozen=True)
class Trees:
    stock: pathlib.Path
    prepared: pathlib.Path
    repository: pathlib.Path
    servers: pathlib.Path
    # It has the package lists of the hosts' suite.
    pool: pathlib.Path


def trees(suite: str = SUITE) -> Trees:
    """The hosts are of this suite. The servers are always of the usual one."""
    prefix = "" if suite == SUITE else f"{suite}."
    stock = cached(
        f"{prefix}stock",
        f"Building a stock Debian {suite} host",
        [suite, _STOCK],
        lambda folder: _build_stock(folder, suite),
    )
    pool = cached(
        f"{prefix}servers",
        "Downloading packages" if prefix else "Installing etcd and the registry",
        [stock, _SERVERS, _POOL],
        lambda folder: _build_servers(folder, stock, "" if prefix else _SERVERS),
    )
    servers = trees().servers if prefix else pool
    repository = cached(
        f"{prefix}repository",
        "Filling the apt repository with Slurm, Apptainer and containerd",
        [pool, _POOL, programs.APPTAINER_VERSION],
        lambda folder: _build_repository(folder, stock, pool, servers),
    )
    prepared = cached(
        f"{prefix}prepared",
        "Building a prepared host",
        [repository],
        lambda folder: _build_prepared(folder, stock, repository),
    )
    lived_in = cached(
        f"{prefix}lived-in",
        "Adding a firewall and a directory of accounts",
        [prepared, _SITE],
        lambda folder: _build_lived_in(folder, prepared, pool),
    )
    return Trees(stock, lived_in, repository, servers, pool)


def ipmi_simulator(built: Trees) -> pathlib.Path:
    """OpenIPMI's files, which run in the servers' tree."""

    def build(folder: pathlib.Path) -> None:
        inside = [*chroot(built.servers, {"/mnt": folder}), "env", "--chdir=/mnt", "TMPDIR=/tmp"]
        commands.run(*inside, "apt-get", "download", *_IPMI.split())
        for package in folder.glob("*.deb"):
            commands.run(*inside, "dpkg-deb", "--extract", package.name, ".")

    return cached("openipmi", "Downloading OpenIPMI", [SUITE, _IPMI], build)


def extra_repository(built: Trees, suite: str = SUITE) -> pathlib.Path:
    """A second apt repository, from which Sluice and its templates install these on hosts."""

    def build(folder: pathlib.Path) -> None:
        (folder / "partial").mkdir()
        # So that apt fetches what a stock host lacks.
        shutil.copy(built.stock / "var/lib/dpkg/status", folder)
        places = ("-oDir::Cache::Archives=/mnt", "-oDir::State::status=/mnt/status")
        fetch = ("install", "--download-only", *places, *_EXTRA.split())
        _apt(built.pool, *fetch, binds={"/mnt": folder})
        _index(folder, built.servers)

    name = "extra" if suite == SUITE else f"{suite}.extra"
    return cached(name, "Downloading WireGuard and keepalived", [built.stock, _EXTRA], build)


def strict_layer(built: Trees) -> pathlib.Path:
    """What the strict site's hosts have over a prepared one, as a layer of an overlay."""
    script = (layout.DATA / "build-strict.sh").read_text()

    def build(folder: pathlib.Path) -> None:
        with tempfile.TemporaryDirectory(dir=layout.CACHE) as spare:
            root, work = pathlib.Path(spare, "root"), pathlib.Path(spare, "work")
            root.mkdir()
            work.mkdir()
            layers = f"lowerdir={built.prepared},upperdir={folder},workdir={work}"
            mount = 'mount -t overlay overlay -o "$1" "$2" && shift 2 && exec "$@"'
            inside = chroot(root, {"/var/lib/apt/lists": built.pool / "var/lib/apt/lists"})
            install = [*inside, "sh", "-ec", script, "sh", *_APT, "install", *_STRICT.split()]
            commands.run("unshare", "--mount", "sh", "-c", mount, "sh", layers, root, *install)

    inputs: list[object] = [built.prepared, _STRICT, script]
    return cached("strict", "Building the strict site's hosts", inputs, build)


def chroot(root: pathlib.Path, binds: dict[str, pathlib.Path] | None = None) -> list[str]:
    """The prefix that runs a command in a tree. Its mounts end when the command does."""
    pairs = [str(word) for inside, outside in (binds or {}).items() for word in (outside, inside)]
    unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
    return [*unshare, "sh", "-c", _CHROOT, "sh", str(root), *pairs, "--"]


def mmdebstrap(target: pathlib.Path, variant: str, packages: str, suite: str = SUITE) -> None:
    options = [f"--variant={variant}", "--dpkgopt=force-unsafe-io"]
    options += [f"--include={packages}"] if packages else []
    # Where this machine's own apt is set to accept a mirror's older lists, the lab's does too.
    inherited = commands.run("apt-config", "dump", "Acquire::Check-Valid-Until")
    options += [f"--aptopt={line}" for line in inherited.splitlines()]
    # In its own mount namespace, so that an interrupted build leaves nothing mounted.
    commands.run("unshare", "--mount", "mmdebstrap", "--mode=root", *options, suite, target)


def _apt(root: pathlib.Path, *words: str, binds: dict[str, pathlib.Path] | None = None) -> None:
    quiet = {"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C", "TMPDIR": "/tmp"}
    commands.run(*chroot(root, binds), *_APT, *words, env=quiet)


def _copy(source: pathlib.Path, target: pathlib.Path) -> None:
    commands.run("cp", "--archive", "--reflink=auto", f"{source}/.", target)


def _build_stock(folder: pathlib.Path, suite: str) -> None:
    mmdebstrap(folder, "minbase", _STOCK, suite)
    for key in folder.glob("etc/ssh/ssh_host_*"):
        key.unlink()


def _build_servers(folder: pathlib.Path, stock: pathlib.Path, servers: str) -> None:
    _copy(stock, folder)
    _apt(folder, "update")
    # Fetched while the tree is still stock, so that the repository has every dependency.
    (folder / "srv/pool/partial").mkdir(parents=True)
    archives = "Dir::Cache::Archives=/srv/pool"
    _apt(folder, "install", "--download-only", "-o", archives, *_POOL.split())
    _apt(folder, "install", *servers.split())
    _apt(folder, "clean")


def _build_repository(
    folder: pathlib.Path, stock: pathlib.Path, pool: pathlib.Path, servers: pathlib.Path
) -> None:
    for package in pool.glob("srv/pool/*.deb"):
        shutil.copy(package, folder)
    _package_apptainer(folder, stock)
    _index(folder, servers)


def _index(folder: pathlib.Path, servers: pathlib.Path) -> None:
    for package in list(folder.glob("*.deb")):
        # apt escapes a version's colon in file names, which a web server would unescape.
        package.rename(folder / package.name.replace("%3a", "."))
    inside = chroot(servers, {"/mnt": folder})
    index = commands.run(*inside, "env", "--chdir=/mnt", "apt-ftparchive", "packages", ".")
    (folder / "Packages").write_text(index)


def _package_apptainer(folder: pathlib.Path, stock: pathlib.Path) -> None:
    """Debian has no Apptainer, so the lab wraps conda-forge's in a package, as a site would."""
    tree = folder / "apptainer"
    prefix = tree / programs.APPTAINER_PREFIX.lstrip("/")
    prefix.mkdir(parents=True)
    spec = f"apptainer={programs.APPTAINER_VERSION}"
    programs.conda([spec], prefix, runs_at=programs.APPTAINER_PREFIX)
    shutil.copytree(layout.DATA / "apptainer", tree, dirs_exist_ok=True)
    commands.run("chmod", "-R", "a+rX,go-w", tree)
    (tree / "usr/bin/apptainer").chmod(0o755)
    with (tree / "DEBIAN/control").open("a") as control:
        control.write(f"Version: {programs.APPTAINER_VERSION}\n")
    build = ("dpkg-deb", "-Zzstd", "-z1", "--build", "/mnt/apptainer", "/mnt/apptainer.deb")
    commands.run(*chroot(stock, {"/mnt": folder}), *build, env={"TMPDIR": "/tmp"})
    shutil.rmtree(tree)


def _build_prepared(folder: pathlib.Path, stock: pathlib.Path, repository: pathlib.Path) -> None:
    _copy(stock, folder)
    (folder / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/mnt ./\n")
    _apt(folder, "update", binds={"/mnt": repository})
    _apt(folder, "install", "apptainer", *_POOL.split(), binds={"/mnt": repository})
    # A host runs none of these until a claim says which, and shares no key with another host.
    commands.run(*chroot(folder), "systemctl", "disable", *_DAEMONS.split())
    (folder / "etc/munge/munge.key").unlink()


def _build_lived_in(folder: pathlib.Path, prepared: pathlib.Path, pool: pathlib.Path) -> None:
    _copy(prepared, folder)
    shutil.copy(pool / "etc/apt/sources.list", folder / "etc/apt/sources.list")
    _copy(pool / "var/lib/apt/lists", folder / "var/lib/apt/lists")
    _apt(folder, "install", *_SITE.split())
    _apt(folder, "clean")
    for index in folder.glob("var/lib/apt/lists/*_*"):
        index.unlink()
    for wanted in ("firewalld*", "sssd*", "slapd*"):
        for link in folder.glob(f"etc/systemd/system/*.wants/{wanted}"):
            link.unlink()
    # Or the first firewall-cmd would start it.
    (folder / "etc/systemd/system/dbus-org.fedoraproject.FirewallD1.service").unlink(
        missing_ok=True
    )
