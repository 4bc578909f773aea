#!/bin/sh
# Runs one hypervisor's libvirtd, in a mount namespace of its own.
set -eu
name=$1 image=$2 disk=$3 base=$4 network=$5

mkdir -p /run/systemd
mount -t tmpfs tmpfs /run/systemd
mount -t overlay overlay -o "lowerdir=$image,upperdir=$disk/upper,workdir=$disk/work" "$disk/root"

kvm=
if [ -c /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then kvm=--bind=/dev/kvm; fi
export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 SYSTEMD_NSPAWN_LOCK=0
exec systemd-nspawn --as-pid2 --quiet --register=no --keep-unit --console=pipe \
  --machine="$name" --directory="$disk/root" --network-namespace-path="$network" \
  --link-journal=no --resolv-conf=off --timezone=off --capability=CAP_NET_ADMIN $kvm \
  --bind="$disk/pool:/srv/pool" --bind-ro="$base:/srv/pool/debian.qcow2" \
  /usr/sbin/libvirtd --listen
