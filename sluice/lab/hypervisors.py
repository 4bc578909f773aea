"""Two libvirt hypervisors on the lab's bridge, and the DHCP and DNS that their guests need."""

import pathlib
import shutil
import uuid
from collections.abc import Sequence

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sluice.core import pki
from sluice.lab import commands, layout, network, services
from sluice.lab.build import debian, guests

ADDRESSES = {"hv-0": "10.77.0.201", "hv-1": "10.77.0.202"}
FOLDER = layout.STATE / "hypervisors"
# The manager's login, under the names that virsh looks for.
CLIENT = FOLDER / "client"
_GUESTS = "10.77.0.210,10.77.0.249"
_DNS = "dnsmasq"
_MANAGER = "sluice-manager"


def start(built: guests.Built) -> None:
    # An authority of their own, or every certificate in the lab would be root on a hypervisor.
    authority = pki.new_authority("hypervisors")
    client = _issue(authority, _MANAGER)
    login = {"cacert": authority.certificate, "clientcert": client.certificate}
    _write(CLIENT, {f"{k}.pem": v for k, v in (login | {"clientkey": client.key}).items()})
    _serve_names(built.hypervisor)
    for name in ADDRESSES:
        _connect(name)
        _boot(name, built, authority)


def resume() -> None:
    for name in (_DNS, *ADDRESSES):
        services.resume(name)


def wait() -> None:
    for name in ADDRESSES:
        services.wait_until_ready(name, lambda: virsh(name, "pool-refresh", "default"))  # noqa: B023


def remove() -> None:
    """With every guest."""
    for name in (*ADDRESSES, _DNS):
        services.remove(name)
        if network.path(_namespace(name)).exists():
            # The kernel would remove the port only some time after the namespace.
            commands.run("ip", "-netns", _namespace(name), "-force", "link", "delete", "eth0")
            commands.run("ip", "netns", "delete", _namespace(name))
    shutil.rmtree(FOLDER, ignore_errors=True)


def uri(name: str) -> str:
    return f"qemu+tls://{ADDRESSES[name]}/system"


def virsh(name: str, *words: str) -> str:
    connection = f"--connect={uri(name)}?pkipath={CLIENT}"
    return commands.run(*network.enter(), "virsh", connection, *words, timeout=60)


def pool(name: str) -> pathlib.Path:
    return FOLDER / name / "pool"


def _namespace(name: str) -> str:
    return f"{layout.NAME}-{name}"


def _connect(name: str) -> None:
    setup = [
        f"link add eth0 type veth peer name {name} netns {layout.NAME}",
        # A bridge with no address of its own takes its ports', which come and go with guests.
        f"link add br0 address 02:77:00:00:01:{list(ADDRESSES).index(name):02x} type bridge",
        "link set eth0 master br0 up",
        f"address add {ADDRESSES[name]}/24 dev br0",
        "link set br0 up",
    ]
    network.add(_namespace(name), setup)
    # The highest address, so that the lab's bridge keeps the one that it has.
    port = ("address", f"fe:ff:ff:ff:ff:{list(ADDRESSES).index(name):02x}", "master", "br0", "up")
    commands.run("ip", "-netns", layout.NAME, "link", "set", name, *port)


def _boot(name: str, built: guests.Built, authority: pki.KeyPair) -> None:
    disk = FOLDER / name
    for part in ("upper", "work", "root", "pool"):
        (disk / part).mkdir(parents=True)
    upper = disk / "upper"
    shutil.copytree(layout.DATA / "hypervisor", upper, dirs_exist_ok=True)
    (upper / "etc/libvirt/storage/autostart").mkdir()
    (upper / "etc/libvirt/storage/autostart/default.xml").symlink_to("../default.xml")
    server = _issue(authority, name, serves=[ADDRESSES[name]])
    peer = _issue(authority, name)
    keys = {
        "ca-cert.pem": authority.certificate,
        "server-cert.pem": server.certificate,
        "server-key.pem": server.key,
        "client-cert.pem": peer.certificate,
        "client-key.pem": peer.key,
    }
    _write(upper / "etc/pki/qemu", keys)
    daemon = [
        f'host_uuid = "{uuid.uuid5(uuid.NAMESPACE_DNS, f"{name}.{layout.DOMAIN}")}"',
        'ca_file = "/etc/pki/qemu/ca-cert.pem"',
        'cert_file = "/etc/pki/qemu/server-cert.pem"',
        'key_file = "/etc/pki/qemu/server-key.pem"',
        f'tls_allowed_dn_list = ["CN={_MANAGER}"]',
        'auth_unix_rw = "none"',
        'unix_sock_rw_perms = "0700"',
        "",
    ]
    hosts = f"127.0.0.1 localhost\n{ADDRESSES[name]} {name}\n"
    _write(upper / "etc", {"libvirt/libvirtd.conf": "\n".join(daemon), "hosts": hosts})
    script = layout.DATA / "boot-hypervisor.sh"
    paths = (built.hypervisor, disk, built.image, network.path(_namespace(name)))
    argv: list[commands.Word] = ["unshare", "--mount", "sh", script, name, *paths]
    services.start(name, argv, namespace=_namespace(name))


def _serve_names(tree: pathlib.Path) -> None:
    known = [f"{layout.host_address(i)} {layout.host_name(i)}" for i in range(layout.MAX_HOSTS)]
    _write(FOLDER / _DNS, {"hosts": "\n".join([f"{layout.ADDRESS} {layout.DOMAIN}", *known, ""])})
    flags = (
        "--no-daemon --conf-file=/dev/null --interface=br0 --bind-interfaces --no-resolv "
        "--local=/#/ --no-hosts --addn-hosts=/mnt/hosts --dhcp-leasefile=/mnt/leases "
        f"--dhcp-range={_GUESTS},20m --dhcp-authoritative --dhcp-option=option:router --no-ping"
    )
    services.start(_DNS, [*debian.chroot(tree, {"/mnt": FOLDER / _DNS}), _DNS, *flags.split()])


def _issue(authority: pki.KeyPair, name: str, serves: Sequence[str] = ()) -> pki.KeyPair:
    """Signed again with no key usage, since libvirt refuses one that leaves out encryption."""
    pair = pki.issue(authority, name, serves=serves)
    old = x509.load_pem_x509_certificate(pair.certificate.encode())
    signer = serialization.load_pem_private_key(authority.key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    kept = [item for item in old.extensions if not isinstance(item.value, x509.KeyUsage)]
    dates = old.not_valid_before_utc, old.not_valid_after_utc
    fields = old.issuer, old.subject, old.public_key(), old.serial_number
    new = x509.CertificateBuilder(*fields, *dates, kept).sign(signer, hashes.SHA256())
    return pki.KeyPair(new.public_bytes(serialization.Encoding.PEM).decode(), pair.key)


def _write(folder: pathlib.Path, files: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
