ramdisk_path: /mnt/ramdisk
ramdisk_size: 10%
