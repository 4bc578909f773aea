"""Where Sluice keeps things on a Slurm machine."""

SETTINGS = "/etc/sluice/slurm"
PROGRAMS = "/opt/sluice"
LOCAL_STATE = "/var/lib/sluice/slurm"
SLURMD_SPOOL = f"{LOCAL_STATE}/spool"
SLURMCTLD_PORT = 6817
