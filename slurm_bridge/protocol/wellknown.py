"""What the bridge, the bootstrap data and the agent must agree on."""

PORT = 6850
INSTALLER_PORT = 6851
SLURMDBD_PORT = 6819

# The names in the certificates. The server's is fixed, so that it holds at any address.
SERVER_NAME = "bridge.sluice.dev"
MANAGER = "manager"
VKUBELET = "vkubelet"

# The back ends, as a SlurmBridge names them.
AUTO, COMMANDS, PYSLURM, REST = "Auto", "Commands", "Pyslurm", "Rest"

TLS_FOLDER = "/etc/sluice/bridge"
CONFIG_FOLDER = "/etc/slurm"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Cleaning runs each script in here.
UNDO_FOLDER = "/etc/sluice/undo.d"
# Any other type may be one that other machines see.
LOCAL_FILE_SYSTEMS = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "reiserfs"),
    *("vfat", "exfat", "tmpfs", "ramfs", "devtmpfs", "rootfs", "overlay"),
)

# A drain is Sluice's own only if it has one of these reasons.
JOINING = "sluice:joining"
CORDONED = "sluice:cordoned"
LEAVING = "sluice:leaving"
REMOVED = "sluice:removed"

# On a new controller's Machine: its slurmctld may start without the last one's queue.
START_EMPTY_ANNOTATION = "sluice.dev/start-empty"

# Starts each feature that comes from a host's profile or site. Sluice changes no other.
PROFILE_FEATURE = "sluice."
# A node has the first, followed by its site, or else the second. job_submit.lua spells them too.
SITE_FEATURE = "sluice.site-"
NO_SITE = "sluice.no-site"
# Every such node has this. A job that asks for it may span sites.
ANY_SITE = "sluice.any-site"

# Starts the name of each placeholder node.
SPARE_PREFIX = "spare-"

# Installs packages, among other things. The bootstrap data carries it.
SETUP_SCRIPT = "/opt/sluice/slurm-setup.sh"

MAX_MESSAGE_BYTES = 64 << 20

# Starts each line that Sluice prints in an SSH session, to tell it from a login script's.
SSH_MARK = b"\nsluice: "

# The most pods in one gang or one job array.
MAX_GROUP_PODS = 1024
# The longest period that one question to accounting may cover. Sites often allow no more.
MAX_PERIOD_SECONDS = 7 * 86400
# What srun --mpi may be asked for.
MPI_TYPES = ("none", "pmi2", "pmix")


def names_a_site(feature: str) -> bool:
    return feature == NO_SITE or feature.startswith(SITE_FEATURE)


# The name of the partition that stands for whichever the site chooses.
ANY_PARTITION = ""
