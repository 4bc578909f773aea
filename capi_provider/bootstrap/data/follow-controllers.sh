#!/bin/sh
# Runs before slurmd starts. If the controllers have been replaced since this machine joined,
# the last slurm.conf that it was sent names the new ones.
cached=/var/lib/sluice/slurm/spool/conf-cache/slurm.conf
[ -r $cached ] || exit 0
servers=$(sed -n 's/^SlurmctldHost=.*(\(.*\))$/\1/p' $cached | sed 's/.*:.*/[&]/' | paste -sd,)
[ -z "$servers" ] || sed -i "s/--conf-server [^ ]*/--conf-server $servers/" /etc/sluice/slurm/slurmd.env
