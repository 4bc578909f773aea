#!/bin/sh
# Notes each account that slurmd starts a job for, so that cleaning knows whose files to remove.
# The journal alone would not do, as it is rotated, and on some systems lost at a reboot.
folder=/var/lib/sluice/slurm/accounts
mkdir -p $folder
# Only root's lines, as a job can log under slurmd's unit too.
journalctl --follow --no-tail --boot --output=cat --since="@$(stat -c %Y /etc/sluice/slurm/setup.json)" \
  _SYSTEMD_UNIT=slurmd.service _UID=0 |
  sed -Enu 's/^(\[[^]]*\] )?(slurmd[^ ]*: )?(Launching batch|launch task) .* UID[: ]([0-9]+).*/\4/p' |
  while read -r uid; do : >>"$folder/$uid"; done
