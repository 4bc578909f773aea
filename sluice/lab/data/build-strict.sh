#!/bin/sh
# Turns a prepared host into one of the strict site. Its arguments install the packages.
export DEBIAN_FRONTEND=noninteractive LC_ALL=C TMPDIR=/tmp
"$@"
apt-get clean
dpkg --purge apptainer
systemctl disable tinyproxy
sed -i 's|^@include common-auth|auth required pam_oath.so usersfile=/etc/users.oath window=5|' \
  /etc/pam.d/sshd
install -d -o slurm -g slurm /var/lib/accounting
mariadb-install-db --no-defaults --user=slurm --datadir=/var/lib/accounting --skip-test-db \
  --innodb-log-file-size=8M --auth-root-authentication-method=socket --auth-root-socket-user=slurm
# An empty database. slurmdbd can end when it has to make that itself.
install -d -o slurm -g slurm /var/lib/accounting/slurm_acct_db
