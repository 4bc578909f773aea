#!/bin/sh
# Turns the tree at /media into the disk image /mnt/debian.qcow2, with no loop device.
set -eu
cd /mnt
# In the order in which they must be loaded.
modules='rng-core virtio-rng virtio_blk failover net_failover virtio_net virtio_console cdrom isofs'
# What a guest without KVM spends seconds on, and the lab has no use for.
haste='mitigations=off audit=0 no_timer_check tsc=reliable cryptomgr.notests init_on_alloc=0'
haste="$haste lsm=capability preempt=none norandmaps rodata=off ipv6.disable=1 initcall_blacklist="
haste="${haste}ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs,init_kprobe_trace"

apt-get download "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p')"
dpkg-deb --extract ./*.deb unpacked
mkdir -p initrd/modules initrd/dev initrd/root
cp /media/usr/bin/busybox initrd/
install guest-init.sh initrd/init
number=10
for name in $modules; do
  file=$(find unpacked -name "$name.ko.xz")
  [ -z "$file" ] || initrd/busybox xzcat "$file" >"initrd/modules/$number.ko"
  number=$((number + 1))
done
(cd initrd && find . | ./busybox cpio -o -H newc) >initrd.img

cat >syslinux.cfg <<END
DEFAULT linux
LABEL linux
LINUX vmlinuz
INITRD initrd.img
APPEND console=ttyS0 quiet net.ifnames=0 $haste
END
truncate --size=4G disk
printf '%s\n' 1MiB,31MiB,6,* 32MiB,,83 | sfdisk --quiet disk
dd if=/usr/lib/syslinux/mbr/mbr.bin of=disk conv=notrunc status=none
mformat -i disk@@1M -T 63488 -h 16 -s 32 -H 2048 ::
mcopy -i disk@@1M unpacked/boot/vmlinuz-* ::vmlinuz
mcopy -i disk@@1M initrd.img syslinux.cfg ::
syslinux --install --offset $((1 << 20)) disk
mke2fs -q -t ext4 -d /media -E offset=$((32 << 20)) disk 4064M
qemu-img convert -O qcow2 disk debian.qcow2
find . -mindepth 1 ! -name debian.qcow2 -delete
