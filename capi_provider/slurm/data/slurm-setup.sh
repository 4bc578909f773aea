#!/bin/sh
# Turns a Debian-family or RHEL-family machine into part of a Slurm cluster.
# Usage: slurm-setup.sh Controller|Compute|Login, and on a controller later Accounting|Database
set -eu
umask 022
role=$1
settings=/etc/sluice/slurm
# Sets install, confinement, state and mounts.
. $settings/setup.env

fail() {
  echo "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

debian= rhel= missing=
# need PROGRAM DEBIAN-PACKAGES RHEL-PACKAGES
need() {
  has "$1" || { missing="$missing $1" debian="$debian $2" rhel="$rhel $3"; }
}

list_needs() {
  need python3 python3 python3
  need munged munge munge
  need sbatch slurm-client slurm
  case $role in
    Controller) need slurmctld slurmctld slurm-slurmctld ;;
    Compute | Login) need slurmd slurmd slurm-slurmd ;;
    Accounting | Database) need slurmdbd "slurmdbd slurm-wlm-mysql-plugin" slurm-slurmdbd ;;
  esac
  if [ "$role" = Database ]; then
    need mariadb-install-db "mariadb-server-core mariadb-client-core" mariadb-server
  fi
  if findmnt --fstab --types nfs,nfs4 >/dev/null; then need mount.nfs nfs-common nfs-utils; fi
}

install_packages() {
  [ -n "$missing" ] || return 0
  [ "$install" = IfMissing ] ||
    fail "This machine lacks$missing. Add that to its image, or set installPackages to IfMissing."
  if has apt-get; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get update -q
    get="apt-get install -qy --no-install-recommends -o DPkg::Lock::Timeout=300" wanted=$debian
  elif has dnf; then
    get="dnf install -y" wanted=$rhel
  else
    fail "This machine has neither apt-get nor dnf. Use an image that has$missing."
  fi
  # Keeps the packages from starting their daemons before those have a key.
  systemctl mask --runtime slurmd slurmctld
  $get $wanted && result=0 || result=$?
  systemctl unmask --runtime slurmd slurmctld
  [ $result = 0 ] || fail "Could not install$wanted. Give the machine a repository that has them."
  if [ "$role" = Compute ] && ! has apptainer; then
    $get apptainer || echo "No repository offers apptainer: this node runs jobs, but no pods."
  fi
}

mount_shared() {
  for path in $mounts; do
    mountpoint -q "$path" || mount "$path" || fail "Could not mount $path. Check spec.mounts."
  done
}

can_confine() {
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    grep -qw cpuset /sys/fs/cgroup/cgroup.controllers &&
      grep -qw memory /sys/fs/cgroup/cgroup.controllers &&
      # In a container, the cgroup tree and device filters are not Slurm's to manage.
      ! systemd-detect-virt --container --quiet
  else
    for controller in cpuset memory devices freezer; do
      [ -w /sys/fs/cgroup/$controller/tasks ] || return 1
    done
  fi
}

write_confinement() {
  if [ "$confinement" = Always ] || { [ "$confinement" = Auto ] && can_confine; }; then
    printf '%s\n' ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup,task/affinity \
      >$settings/confinement.conf
    printf '%s=yes\n' ConstrainCores ConstrainRAMSpace ConstrainSwapSpace ConstrainDevices \
      >$settings/cgroup.conf
  else
    [ "$confinement" = Never ] || echo "This machine cannot confine jobs with cgroups."
    printf '%s\n' ProctrackType=proctrack/linuxproc TaskPlugin=task/none >$settings/confinement.conf
    # Slurm before 24.05 cannot be without the plugin, but its v1 one touches nothing until used.
    case $(slurmd -V 2>/dev/null || slurmctld -V) in
      *' 2'[0-3].*) echo CgroupPlugin=cgroup/v1 ;;
      *) echo CgroupPlugin=disabled ;;
    esac >$settings/cgroup.conf
  fi
}

install_munge_key() {
  install -o munge -g munge -m 0400 $settings/munge.key /etc/munge/munge.key
  rm $settings/munge.key
}

make_state_folder() {
  mkdir -p "$state"
  # Whoever owns a folder on the way can swap the queue, and so run jobs as anyone.
  for folder in "$state" "${state%/*}"; do
    [ "$(stat -c %u "$folder")" = 0 ] || fail "$folder must belong to root. Check spec.stateDir."
  done
  install -d -o slurm -g slurm -m 0700 "$state/slurmctld"
}

enable() { SYSTEMCTL_SKIP_SYSV=1 systemctl enable --quiet "$@"; }

start() {
  systemctl restart "$1" || {
    journalctl --no-pager --output=cat --lines=8 --unit="$1" >&2
    fail "$1 did not start."
  }
}

join_cluster() {
  mount_shared
  # Debian's uid, so that machines of both families agree.
  getent passwd slurm >/dev/null || useradd --system --uid 64030 --shell /sbin/nologin slurm
  mkdir -p /var/lib/sluice/slurm /etc/slurm
  write_confinement
  install_munge_key
}

create_database() {
  [ ! -d "$state/mariadb" ] || return 0
  draft=$state/mariadb.new
  rm -rf "$draft"
  install -d -o slurm -g slurm -m 0700 "$draft"
  runuser -u slurm -- mariadb-install-db --no-defaults --datadir="$draft" --skip-test-db \
    --skip-name-resolve --auth-root-authentication-method=socket --auth-root-socket-user=slurm
  mv "$draft" "$state/mariadb"
}

list_needs
install_packages
case $role in
  Controller)
    join_cluster
    make_state_folder
    # The bridge starts slurmctld, once the manager has sent it slurm.conf.
    enable munge slurmctld sluice-bridge sluice-bridge-installer.socket
    start munge
    start sluice-bridge-installer.socket
    ;;
  Compute | Login)
    join_cluster
    enable munge slurmd
    start munge
    start slurmd
    ;;
  Accounting)
    systemctl disable --quiet sluice-mariadb
    enable slurmdbd
    ;;
  Database)
    create_database
    enable slurmdbd sluice-mariadb
    start sluice-mariadb
    # slurmdbd would create it, but with some client libraries then fails on that connection.
    runuser -u slurm -- mariadb --no-defaults --socket=/run/sluice-mariadb/socket \
      --execute='CREATE DATABASE IF NOT EXISTS slurm_acct_db'
    ;;
esac
