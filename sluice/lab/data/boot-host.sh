#!/bin/sh
# Boots one lab host. Runs in a mount namespace of its own, so its mounts end when it does.
set -eu
# What follows these is for systemd-nspawn.
name=$1 image=$2 disk=$3 network=$4
shift 4

rm -f "$disk/off"
mkdir -p /run/systemd
mount -t tmpfs tmpfs /run/systemd
mount -t overlay overlay -o "lowerdir=$image,upperdir=$disk/upper,workdir=$disk/work" "$disk/root"

export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 SYSTEMD_NSPAWN_LOCK=0
# Network settings belong to the host's own namespace, and its pod network must change them.
export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
REBOOT=133
while :; do
  status=0
  # On a disk, as a site's scratch is, and yet empty at each boot.
  rm -rf "$disk/tmp" && mkdir -m 1777 "$disk/tmp"
  systemd-nspawn --boot --quiet --register=no --keep-unit --console=passive \
    --machine="$name" --directory="$disk/root" --network-namespace-path="$network" \
    --link-journal=no --resolv-conf=off --timezone=off \
    --capability=CAP_NET_ADMIN,CAP_IPC_LOCK --system-call-filter='@keyring bpf pidfd_getfd kcmp' \
    --bind="$disk/tmp:/tmp" "$@" || status=$?
  [ $status != 0 ] || touch "$disk/off"
  [ $status = $REBOOT ] || exit $status
done
