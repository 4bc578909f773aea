"""Made-up /proc and /sys trees, laid out as the kernel's documentation describes them."""

from profiler import rounds, surveys
from profiler.machines import Machine

CPUINFO = """processor\t: 0
vendor_id\t: GenuineIntel
cpu family\t: 6
model\t\t: 106
model name\t: Intel(R) Xeon(R) Gold 6338 CPU @ 2.00GHz
flags\t\t: fpu sse4_2 avx avx2 fma avx512f sgx
"""
STATUS = """Package: libssl3
Status: install ok installed
Source: openssl (3.0.11-1)
Version: 3.0.11-1+b1

Package: sudo
Status: install ok installed
Version: 1.9.13-1+deb12u1

Package: vim
Status: deinstall ok config-files
Version: 2:9.0-1
"""


def pci(address, vendor, device, kind, **more):
    files = {
        "vendor": f"{vendor:#06x}",
        "device": f"{device:#06x}",
        "class": f"{kind:#08x}",
        **more,
    }
    return {f"sys/bus/pci/devices/{address}/{name}": text for name, text in files.items()}


def server():
    """Two sockets of four cores with two threads each, and two AMD GPUs."""
    files = {
        "proc/cpuinfo": CPUINFO,
        "proc/meminfo": "MemTotal:  268435456 kB\nMemAvailable:  200000000 kB",
        "proc/vmstat": "oom_kill 3",
        "proc/pressure/cpu": "some avg10=1.00 avg60=2.00 avg300=12.30 total=9",
        "proc/sys/kernel/arch": "x86_64",
        "proc/sys/kernel/random/boot_id": "first",
        "proc/sys/kernel/randomize_va_space": "2",
        "proc/sys/fs/suid_dumpable": "1",
        "etc/os-release": 'ID=debian\nVERSION_CODENAME="bookworm"',
        "etc/passwd": "root:x:0:0::/root:/bin/sh",
        "etc/ssh/sshd_config": "Include sshd_config.d/*.conf\nPasswordAuthentication yes",
        "etc/ssh/sshd_config.d/a.conf": "passwordauthentication=No\nMatch all\nPermitRootLogin yes",
        "var/lib/dpkg/status": STATUS,
        "sys/devices/system/cpu/online": "0-7,8-15",
        "sys/devices/system/node/node0/cpulist": "",
        "sys/devices/system/node/node1/cpulist": "",
        "sys/class/misc/sgx_enclave/dev": "10:125",
        "sys/block/loop0/size": "8",
        "sys/block/nvme0n1/device/model": "Made up",
        "sys/block/nvme0n1/size": "7500000000",
        "sys/block/nvme0n1/queue/rotational": "0",
        "sys/class/net/lo/operstate": "unknown",
        "sys/class/net/eno1/device/vendor": "0x8086",
        "sys/class/net/eno1/operstate": "up",
        "sys/class/net/eno1/speed": "25000",
        "sys/class/infiniband/mlx5_0/ports/1/link_layer": "InfiniBand",
        "sys/class/infiniband/mlx5_0/ports/1/state": "4: ACTIVE",
        "sys/class/infiniband/mlx5_0/ports/1/rate": "200 Gb/sec (4X HDR)",
        "sys/class/hwmon/hwmon0/device/name": "power_meter",
        "sys/class/hwmon/hwmon0/device/power1_average": "312000000",
        **pci("0000:00:02.0", 0x8086, 0x4680, 0x030000),
        **pci("0000:03:00.0", 0x1A03, 0x2000, 0x030000),
        **pci("0000:05:00.0", 0x10EE, 0x5004, 0x120000),
        **pci("0000:05:00.1", 0x10EE, 0x5005, 0x120000),
        **pci("0000:06:00.0", 0x1AE0, 0x005E, 0xFF0000),
        **pci("0000:41:00.1", 0x1002, 0x7410, 0x038000, physfn=""),
    }
    for cpu in range(16):
        folder = f"sys/devices/system/cpu/cpu{cpu}/topology"
        files[f"{folder}/thread_siblings_list"] = f"{cpu % 8},{cpu % 8 + 8}"
        files[f"{folder}/physical_package_id"] = str(cpu % 8 // 4)
    power = {"hwmon/hwmon3/power1_average": "41000000", "hwmon/hwmon3/power1_cap": "300000000"}
    for address in ("0000:41:00.0", "0000:81:00.0"):
        files |= pci(address, 0x1002, 0x740F, 0x038000, mem_info_vram_total=str(64 << 30), **power)
    return files


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return Machine(root, live=False)


def profile(machine, previous=None, now=0, **context):
    survey = surveys.take(machine, benchmark="never", list_packages=True)
    return rounds.advance(previous, survey, rounds.Context(now, **context))


def plain(found):
    return {name: item.get("value") for name, item in found["values"].items()}
