"""Where Sluice keeps things on a Slurm machine."""

from slurm_bridge import wellknown

SETTINGS = "/etc/sluice/slurm"
ORDER = f"{SETTINGS}/setup.json"
UNITS = "/etc/systemd/system"
SLURM_CONFIG = wellknown.CONFIG_FOLDER
PROGRAMS = "/opt/sluice"
# Links to the Slurm and the Python that the bootstrap chose.
COMMANDS = f"{PROGRAMS}/bin"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
LOCAL_STATE = "/var/lib/sluice/slurm"
SLURMD_SPOOL = f"{LOCAL_STATE}/spool"
SLURMCTLD_PORT = 6817
SLURMD_PORT = 6818
