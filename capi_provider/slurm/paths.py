"""Where Sluice keeps things on a Slurm machine."""

SETTINGS = "/etc/sluice/slurm"
ORDER = f"{SETTINGS}/setup.json"
# Cleaning runs each script in here.
UNDO = "/etc/sluice/undo.d"
UNITS = "/etc/systemd/system"
SLURM_CONFIG = "/etc/slurm"
PROGRAMS = "/opt/sluice"
# Links to the Slurm and the Python that the bootstrap chose.
COMMANDS = f"{PROGRAMS}/bin"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
LOCAL_STATE = "/var/lib/sluice/slurm"
SLURMD_SPOOL = f"{LOCAL_STATE}/spool"
SLURMCTLD_PORT = 6817
SLURMD_PORT = 6818
