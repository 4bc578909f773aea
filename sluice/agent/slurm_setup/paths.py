"""Where Sluice keeps things on a Slurm machine."""

from slurm_bridge.protocol import wellknown

SETTINGS = "/etc/sluice/slurm"
ORDER = f"{SETTINGS}/setup.json"
UNITS = "/etc/systemd/system"
SLURM_CONFIG = wellknown.CONFIG_FOLDER
PROGRAMS = "/opt/sluice"
# A link to the Slurm that the bootstrap chose.
SLURM_PREFIX = f"{SETTINGS}/prefix"
# Links to the Python that it chose, and to those of Slurm's programs that others would hide.
COMMANDS = f"{PROGRAMS}/bin"
SYSTEM_PATH = wellknown.SYSTEM_PATH
BRIDGE_PATH = f"{COMMANDS}:{SYSTEM_PATH}:{SLURM_PREFIX}/bin:{SLURM_PREFIX}/sbin"
LOCAL_STATE = "/var/lib/sluice/slurm"
SLURMD_SPOOL = f"{LOCAL_STATE}/spool"
SLURMCTLD_PORT = 6817
SLURMD_PORT = 6818
