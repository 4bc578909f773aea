"""Where the lab keeps its files, and the names and addresses of its parts."""

import pathlib
import uuid

NAME = "sluice-lab"
STATE = pathlib.Path("/var/lib") / NAME
CACHE = pathlib.Path("/var/cache") / NAME
LOGS = STATE / "logs"
PKI = STATE / "pki"
SHARED = STATE / "shared"
# A shared file system that is small enough to fill.
SMALL_DISK = SHARED / "small"
KUBECONFIG = STATE / "kubeconfig"
# For logging in as an ordinary account, as `sluice attach` does.
SSH_CONFIG = STATE / "ssh_config"
SSH_KEY = STATE / "ssh-key"

DATA = pathlib.Path(__file__).parent / "data"

# The management side: Kubernetes, Cluster API, Sluice, the registry and the apt repository.
DOMAIN = "lab.test"
ADDRESS = "10.77.0.1"
API_PORT = 6443
API_SERVICE = "10.96.0.1"
APT_PORT = 8080
PRIVATE_REGISTRY_PORT = 5000
REGISTRY_LOGIN = ("lab", "lab")
REDFISH_PORT = 8443
BMC_LOGIN = ("operator", "lab-bmc-password")
BMC_SECRET = "lab-bmc"
SERVER = f"https://{ADDRESS}:{API_PORT}"

DEFAULT_HOSTS = 6
MAX_HOSTS = 64
SSH_USER = "admin"
SSH_SECRET = "lab-ssh-key"
ACCOUNTS = {"lab1": 2001, "lab2": 2002}


def host_name(index: int) -> str:
    return f"host-{index}"


def host_address(index: int) -> str:
    return f"10.77.0.{10 + index}"


def host_mac(index: int) -> str:
    return f"02:77:00:00:00:{index:02x}"


def host_uuid(index: int) -> uuid.UUID:
    """As a board's does, it outlasts a reinstall."""
    return uuid.uuid5(uuid.NAMESPACE_DNS, f"{host_name(index)}.{DOMAIN}")


def pod_subnet(index: int) -> str:
    return f"10.78.{index}.0/24"


def host_namespace(index: int) -> str:
    return f"{NAME}-{index}"


def shipped(name: str) -> pathlib.Path:
    """config/ or examples/: inside an installed package, or at the top of a checkout."""
    package = pathlib.Path(__file__).parent
    packaged = package / "shipped" / name
    return packaged if packaged.is_dir() else package.parent / name
