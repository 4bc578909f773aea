"""SlurmBridge: one Slurm cluster as Kubernetes sees it."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.base import Column
from sluice.core.resources.bootstrap import Role
from sluice.core.resources.kinds import Kind
from sluice.core.resources.pods import Module, PodPolicy

# The name becomes a label value and part of each virtual Node's name.
SHORT_NAME = base.checked_by(
    ("size(self.metadata.name) <= 50", "use a name of at most 50 characters")
)
_ONE_WAY = base.checked_by(
    (
        "has(self.ssh) != has(self.endpoints) && has(self.endpoints) == has(self.tlsSecretRef)",
        "give either ssh, or both endpoints and tlsSecretRef",
    )
)
_REST_ALONE = base.checked_by(
    ("(self.name == 'Rest') == has(self.url)", "give a url for Rest, and for no other back end"),
    ("self.name == 'Rest' || !has(self.tokenFile)", "only Rest takes a tokenFile"),
)
_KEYS_OR_PERSON = base.checked_by(
    (
        "has(self.person) != has(self.hops) && has(self.hops) == has(self.keySecretRef)",
        "give either person, or both hops and keySecretRef",
    )
)
_SERVER = r"https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?"
_REST_URL = rf"^({_SERVER}/?|({_SERVER}|unix:)(/[-A-Za-z0-9_.]+)+/?)$"
MAX_HOPS = 5
HostKey = Annotated[
    str,
    Field(
        pattern=r"^[-a-z0-9]+ ([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$",
        max_length=4096,
    ),
]


class SecretReference(base.Model):
    name: base.ObjectName
    """Name of a Secret in the same namespace."""


class BridgedMachine(base.Model):
    name: str
    """The machine's host name, which is its name in Slurm."""
    provider_id: str = Field(alias="providerID")
    """The providerID that its virtual Node carries."""
    role: Role
    """What the machine does."""


class SshHop(base.Model):
    address: base.Address
    """Host name or IP address, as the hop before it knows it."""
    port: base.Port = 22
    """The SSH port."""
    user: base.UnixName
    """The account to log in as."""
    host_key: HostKey | None = None
    """The pinned public key: its type, a space, and its base64."""
    other_host_keys: list[HostKey] | None = Field(default=None, max_length=256)
    """More that will do, where several machines share the address."""
    host_authorities: list[HostKey] | None = Field(default=None, max_length=16)
    """Public keys whose host certificates will do."""
    key_entry: str = "ssh-privatekey"
    """The Secret's entry with the private key. The same name and -cert.pub has its certificate."""


class Backend(base.Model):
    model_config = _REST_ALONE

    name: Literal["Auto", "Commands", "Pyslurm", "Rest"] = "Auto"
    """Auto is pyslurm where it matches Slurm and evades no rule of the site, or else Commands."""
    url: str | None = Field(default=None, pattern=_REST_URL, max_length=512)
    """slurmrestd, as the login node reaches it: https://HOST:PORT, http://... or unix:/PATH."""
    token_file: str | None = Field(
        default=None, pattern=r"^~?(/[-A-Za-z0-9_.+@]+)+$", max_length=1024
    )
    """A file on the login node with the account's JWT. By default, `scontrol token` gives one."""


class Person(base.Model):
    name: str = Field(max_length=256)
    """Who attached last, as Kubernetes knows them."""
    login: str = Field(max_length=320)
    """USER@HOST of the login node."""
    command: str = Field(max_length=1024)
    """What they run to log in again."""


class SshAccess(base.Model):
    model_config = _KEYS_OR_PERSON

    hops: list[SshHop] | None = Field(default=None, min_length=1, max_length=MAX_HOPS)
    """Any jump hosts, and last the login node."""
    key_secret_ref: SecretReference | None = None
    """With hops: a Secret with the private keys, and any certificates."""
    person: Person | None = None
    """In place of those two: who logs in, and carries the session by `sluice attach`."""
    identity: str | None = Field(default=None, max_length=256)
    """Which account, Slurm cluster and home folder have the records. No other can attach."""
    modules: list[Module] | None = Field(default=None, max_length=16)
    """What to give `module load` on the login node, so that it has Python and Slurm."""
    python: str = Field(
        default="python3", pattern=r"^[A-Za-z0-9_/][-A-Za-z0-9_./+]*$", max_length=256
    )
    """Python 3.9 or later, on the login node and the compute nodes."""
    requests_per_minute: int | None = Field(default=None, ge=6)
    """The most that the bridge may ask of slurmctld. By default, there is no limit."""
    squeue_seconds: int | None = Field(default=None, ge=3, le=300)
    """The least time between two lists of jobs. By default, 60."""
    cluster: Annotated[str, Field(pattern=r"^\w[-\w.]*$", max_length=64)] | None = None
    """Which of the site's clusters to use, as for `sbatch -M`. By default, the login node's."""
    backend: Backend | None = None
    """How the bridge talks to Slurm. By default, Auto."""


class Mirror(base.Model):
    namespace: base.ObjectName
    """Where the pods appear. Whoever can read pods there sees every job's name and owner."""


class SlurmBridgeSpec(base.Model):
    model_config = _ONE_WAY

    endpoints: list[base.Endpoint] | None = Field(default=None, min_length=1, max_length=4)
    """Where a bridge that Sluice installed may answer. The first that does is used."""
    tls_secret_ref: SecretReference | None = None
    """With endpoints: a Secret with ca.crt, tls.crt and tls.key, for mutual TLS."""
    ssh: SshAccess | None = None
    """In place of those two: a login on which to run the bridge. `sluice attach` writes this."""
    only_when_selected: bool | None = None
    """Take only pods that select this cluster, while another can take the rest."""
    pods: PodPolicy = Field(default_factory=PodPolicy)
    """Who may run pods, and as whom."""
    mirror: Mirror | None = None
    """Show the jobs that were not submitted as pods, as read-only pods."""
    machines: list[BridgedMachine] = Field(default_factory=list)
    """The Cluster API Machines behind this cluster. A SlurmControlPlane writes this."""


class SlurmBridgeStatus(base.Status):
    slurm_version: str | None = None
    """The Slurm release that the bridge found."""
    backend: str | None = None
    """The back end in use: Commands, Pyslurm or Rest."""
    backend_detail: str | None = None
    """Its version, or why pyslurm was passed over."""
    nodes: int | None = None
    """How many compute nodes Slurm shows."""
    findings: list[str] | None = None
    """What the bridge has found out about the site's rules, and what it does about each."""


class SlurmBridge(base.Resource):
    """How to reach one Slurm cluster, and who may run pods on it."""

    KIND = Kind("sluice.dev", base.VERSION, "SlurmBridge")
    COLUMNS = (
        Column("Slurm", ".status.slurmVersion"),
        Column("Backend", ".status.backend"),
        Column("Nodes", ".status.nodes", "integer"),
        *base.condition_columns("Ready"),
    )
    model_config = SHORT_NAME

    spec: SlurmBridgeSpec
    """The connection and the policy."""
    status: SlurmBridgeStatus = Field(default_factory=SlurmBridgeStatus)
    """What Sluice last saw."""
