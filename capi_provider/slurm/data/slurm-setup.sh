#!/bin/sh
# Turns a Debian-family or RHEL-family machine into part of a Slurm cluster.
# Usage: slurm-setup.sh ROLE IfMissing|Never [MOUNT-POINT...]
set -eu
role=$1 install=$2
shift 2
settings=/etc/sluice/slurm
state=/var/lib/sluice/slurm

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
    Compute) need slurmd slurmd slurm-slurmd ;;
  esac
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
  for path; do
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
  if can_confine; then
    printf '%s\n' ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup,task/affinity \
      >$settings/confinement.conf
    printf '%s=yes\n' ConstrainCores ConstrainRAMSpace ConstrainSwapSpace ConstrainDevices \
      >$settings/cgroup.conf
  else
    echo "This machine offers no cgroup controllers, so jobs are not confined."
    printf '%s\n' ProctrackType=proctrack/linuxproc TaskPlugin=task/none >$settings/confinement.conf
    # Slurm before 24.05 has no such value, and needs none.
    case $(sbatch --version) in
      *' 2'[0-3].*) : ;;
      *) echo CgroupPlugin=disabled ;;
    esac >$settings/cgroup.conf
  fi
}

install_munge_key() {
  install -o munge -g munge -m 0400 $settings/munge.key /etc/munge/munge.key
  rm $settings/munge.key
}

list_needs
install_packages
mount_shared "$@"
# Debian's uid, so that machines of both families agree.
getent passwd slurm >/dev/null || useradd --system --uid 64030 --shell /sbin/nologin slurm
install -d -m 0755 $state /etc/slurm
write_confinement
install_munge_key

case $role in
  Controller)
    install -d -o slurm -g slurm -m 0700 $state/slurmctld
    # The bridge starts slurmctld, once the manager has sent it slurm.conf.
    later="slurmctld sluice-bridge" now=sluice-bridge-installer.socket
    ;;
  Compute) later= now=slurmd ;;
esac
SYSTEMCTL_SKIP_SYSV=1 systemctl enable --quiet munge $later $now
systemctl restart munge
systemctl restart $now || {
  journalctl --no-pager --output=cat --lines=8 --unit=$now
  fail "$now did not start."
}
