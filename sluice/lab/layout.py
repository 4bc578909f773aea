"""Where the lab keeps its files, and the names and addresses of its parts."""

import pathlib
import uuid

from sluice.core import local_lab

NAME = local_lab.NAME
STATE = local_lab.STATE
CACHE = pathlib.Path("/var/cache/sluice-lab")
LOGS = STATE / "logs"
ROLES = STATE / "roles"
PKI = STATE / "pki"
SHARED = STATE / "shared"
# A shared file system that is small enough to fill.
SMALL_DISK = SHARED / "small"
STRICT = STATE / "strict"
STRICT_HOMES = STRICT / "exports/users"
KUBECONFIG = local_lab.KUBECONFIG
SSH_CONFIG = local_lab.SSH_CONFIG
SSH_KEY = STATE / "ssh-key"

# While this exists, the lab has only hosts: no Kubernetes, no Cluster API and no Sluice.
BARE = STATE / "bare"

DATA = pathlib.Path(__file__).parent / "data"

# The management side: Kubernetes, Cluster API, Sluice, the registry and the apt repository.
DOMAIN = "lab.test"
ADDRESS = local_lab.ADDRESS
API_PORT = local_lab.API_PORT
DNS_SERVICE = "10.96.0.10"
POD_NETWORK = "10.78.0.0/16"
SLURM_POD_NETWORK = "198.18.0.0/15"
APT_PORT = 8080
PRIVATE_REGISTRY_PORT = 5000
REGISTRY_LOGIN = ("lab", "lab")
REDFISH_PORT = 8443
BMC_LOGIN = ("operator", "lab-bmc-password")
BMC_SECRET = "lab-bmc"
SERVER = local_lab.SERVER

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
