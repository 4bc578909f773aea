#!/busybox sh
# All that a guest's initial RAM disk does: find the root disk, and start systemd on it.
set -e
/busybox mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t ext4 -o noatime /dev/vda2 /root
exec /busybox switch_root /root /sbin/init
