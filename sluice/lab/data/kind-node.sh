#!/bin/sh
# Boots a node of kind. It is privileged, so this first shuts it out of the machine's settings.
set -eu
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
mount -o remount,bind,ro /sys

# systemd needs version 2, whatever the machine has.
umount --recursive /sys/fs/cgroup
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
exec /sbin/init
