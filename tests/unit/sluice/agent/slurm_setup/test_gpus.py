"""With a made-up sysfs, and a fake nvidia-smi."""

import os

import pytest

from sluice.agent.slurm_setup import gpus

SHAPE = "NodeName=n CPUs=8 Boards=1 SocketsPerBoard=2 CoresPerSocket=2 ThreadsPerCore=2"
REPORT = """<nvidia_smi_log>
<gpu id="00000000:CA:00.0"><product_name>NVIDIA A30</product_name><uuid>GPU-b</uuid>
  <minor_number>1</minor_number><mig_mode><current_mig>Enabled</current_mig></mig_mode>
  <mig_devices><mig_device><index>0</index><gpu_instance_id>2</gpu_instance_id>
  <compute_instance_id>0</compute_instance_id></mig_device></mig_devices></gpu>
<gpu id="00000000:17:00.0"><product_name>Tesla T4</product_name><uuid>GPU-a</uuid>
  <minor_number>0</minor_number><mig_mode><current_mig>N/A</current_mig></mig_mode></gpu>
</nvidia_smi_log>"""
LISTING = """GPU 0: Tesla T4 (UUID: GPU-a)
GPU 1: NVIDIA A30 (UUID: GPU-b)
  MIG 2g.12gb     Device  0: (UUID: MIG-c)"""
FILES = {
    **{f"dev/{x}": "" for x in ("nvidia0", "nvidia1", "kfd", "dri/renderD129")},
    **{f"dev/nvidia-caps/nvidia-cap{number}": "" for number in (156, 157)},
    "proc/driver/nvidia-caps/mig-minors": "config 1\ngpu1/gi2/access 156\ngpu1/gi2/ci0/access 157",
    # The sockets' processors take turns.
    **{f"sys/devices/system/cpu/cpu{n}/topology/physical_package_id": n % 2 * 3 for n in range(8)},
    "sys/bus/pci/devices/0000:17:00.0/local_cpulist": "0,2,4,6",
    "sys/bus/pci/devices/0000:ca:00.0/local_cpulist": "1,3,5,7",
    **{
        f"sys/bus/pci/devices/0000:e3:00.0/{name}": text
        for name, text in {
            "vendor": "0x1002",
            "device": "0x740f",
            "product_name": "Instinct MI210\n",
            "local_cpulist": "0-7",
            "drm/renderD129/dev": "",
        }.items()
    },
    "bin/nvidia-smi": f"#!/bin/sh\n[ $1 = -L ] && echo '{LISTING}' || echo '{REPORT}'",
}


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return tmp_path


def test_each_gpu_and_slice_has_its_type_files_vendor_and_socket(root):
    found = gpus.find(confined=True, root=root)
    rights = "/dev/nvidia-caps/nvidia-cap156,/dev/nvidia-caps/nvidia-cap157"
    assert gpus.configuration(found, SHAPE, root).splitlines() == [
        "Name=gpu Type=nvidia_tesla_t4 File=/dev/nvidia0 Flags=nvidia_gpu_env Cores=0-1",
        f"Name=gpu Type=nvidia_a30_2g.12gb MultipleFiles=/dev/nvidia1,{rights} "
        "Flags=nvidia_gpu_env Cores=2-3",
        "Name=gpu Type=amd_instinct_mi210 File=/dev/dri/renderD129 Flags=amd_gpu_env",
    ]
    assert "Cores" not in gpus.configuration(found, "", root)
    assert gpus.gres(["a", "b", "a"]) == "gpu:a:2,gpu:b:1"


def test_what_slurm_could_not_hand_out_is_left_out(root, capsys):
    (root / "dev/nvidia0").unlink()
    assert [gpu.vendor for gpu in gpus.find(confined=False, root=root)] == ["amd"]
    (root / "bin/nvidia-smi").write_text("#!/bin/sh\necho the driver is not loaded; exit 9")
    assert [gpu.vendor for gpu in gpus.find(confined=True, root=root)] == ["amd"]
    said = capsys.readouterr().out
    assert "not confined" in said and "the driver is not loaded" in said
