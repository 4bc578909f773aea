"""What the profiler reads from a machine, and what it does when it cannot."""

import ctypes
import fcntl
import json
import os
import subprocess
import sys
import time
import types
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiler import children, cves, local, rounds, surveys, values
from profiler.benchmarks import blas, nvidia
from profiler.probes import gpus, limits, power, work
from sluice.core import names
from sluice.core.resources.profiles import Profile
from tests.support import ROOT
from tests.unit.profiler import made_up_machines as made_up

FEED = """VERSION 1
CVE-2024-0001,,fixed in a later release
CVE-2024-0002,,has no fix
CVE-2024-0003,,backported
TEMP-0000000-AAAAAA,,has no id yet

openssl,0,SH F,3.0.12-1,
libssl3,0,BH F,3.0.12-1,
sudo,1,SL  ,,
sudo,2,SM F,1.9.15-1,1.9.13-1+deb12u1
sudo,3,S   ,,
vim,2,SM F,2:9.1-1,

"""


@pytest.fixture(autouse=True, scope="module")
def patient_probes():
    """A starved test run must not pass for a hung device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(surveys, "PROBE_SECONDS", 60)
        yield


def clock(readings):
    """For one module alone: other threads read the real `time.monotonic` too."""
    return types.SimpleNamespace(monotonic=iter(readings).__next__)


@pytest.fixture
def server(tmp_path):
    return made_up.write(tmp_path / "root", made_up.server())


def test_a_server_is_read_from_its_files(server):
    found = made_up.profile(server)
    expected = {
        "architecture": "amd64",
        "cpuGeneration": "xeon-scalable 2021",
        "sockets": 2,
        "cores": 8,
        "threads": 16,
        "clock": 2000,
        "memory": 262144,
        "disks": [{"name": "nvme0n1", "kind": "nvme", "gigabytes": 3840}],
        "nics": [{"name": "eno1", "state": "up", "gbits": 25}],
        "linkSpeed": 200,
        "gpus": 2,
        "gpuMemory": 131072,
        "gpuWatts": 82,
        "gpuFullWatts": 600,
        "tpus": 1,
        "fpgas": 1,
        "watts": 312,
        "failedChecks": ["no-setuid-dumps"],
        "gflops": None,
        "openCves": None,
    }
    assert {name: made_up.plain(found)[name] for name in expected} == expected
    words = "avx2 avx512 cost-max-high fpga gpu gpu-amd numa nvme rdma sgx tpu gbits-min-100"
    assert set(words.split()) <= set(found["labels"])
    assert not {"cost-max-medium", "gbits-min-400"} & set(found["labels"])
    assert all(map(names.is_label_text, found["labels"]))
    full = found["values"]["fullWatts"]
    assert full["origin"] == "Estimated" and full["low"] < full["value"] < full["high"]
    assert Profile.model_validate(found).to_json()["values"] == found["values"]


def test_every_value_is_in_the_profile_and_in_the_manual(server):
    assert made_up.profile(server)["values"].keys() == values.UNITS.keys()
    manual = (ROOT / "docs/profile-values.md").read_text()
    assert [name for name in values.UNITS if f"`{name}`" not in manual] == []


def test_files_with_crlf_and_a_bom_read_the_same(server, tmp_path):
    files = {k: "\ufeff" + v.replace("\n", "\r\n") + "\r" for k, v in made_up.server().items()}
    assert made_up.profile(made_up.write(tmp_path / "other", files)) == made_up.profile(server)


def test_a_garbled_file_makes_its_value_unknown_or_stale_and_no_other(server):
    before = made_up.profile(server, made_up.profile(server))
    (server.root / "sys/class/net/eno1/speed").write_text("fast")
    assert "'fast', which is no number" in made_up.profile(server)["values"]["nics"]["note"]
    after = made_up.profile(server, before, now=300)
    stale = {name for name, item in after["values"].items() if "stale" in item}
    assert stale == {"nics", "linkSpeed"} and after["labels"] == before["labels"]
    assert after["values"]["nics"]["time"] == before["values"]["nics"]["time"]


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("sys/devices/system/cpu/cpu3/topology/thread_siblings_list", "junk", "cores"),
        ("sys/class/hwmon/hwmon0/device/power1_average", "-5", "watts"),
        ("sys/block/nvme0n1/size", "-8", "disks"),
        ("proc/cpuinfo", "Features : asimd sve", "virtual"),
    ],
)
def test_what_a_file_does_not_tell_is_not_measured(server, file, text, name):
    made_up.write(server.root, {file: text})
    assert made_up.profile(server)["values"][name]["origin"] == "Unknown"


def test_a_capture_without_sys_and_with_a_loop_of_links_says_what_it_lacks(tmp_path):
    machine = made_up.write(tmp_path, {"proc/cpuinfo": made_up.CPUINFO})
    (tmp_path / "proc/meminfo").symlink_to("meminfo")
    found = made_up.profile(machine)["values"]
    assert "cannot list /sys/class" in found["rdma"]["note"]
    assert "cannot read /proc/meminfo" in found["memory"]["note"]


def test_sshds_includes_may_start_with_several_slashes(server):
    made_up.write(server.root, {"etc/ssh/sshd_config": "Include //etc/ssh/sshd_config.d/*.conf"})
    assert made_up.plain(made_up.profile(server))["failedChecks"] == ["no-setuid-dumps"]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    return made_up.write(tmp_path_factory.mktemp("server"), made_up.server())


@settings(max_examples=40, deadline=None)
@given(
    name=st.sampled_from([n for n in made_up.server() if "topology" not in n]),
    data=st.binary(max_size=20)
    | st.sampled_from([b"0", b"-1", b"inf", b"9" * 400, b"0-999999999"]),
)
def test_no_content_of_any_file_breaks_a_profile(shared_server, name, data):
    path = shared_server.root / name
    good = path.read_bytes()
    path.write_bytes(data)
    try:
        found = made_up.profile(shared_server)
    finally:
        path.write_bytes(good)
    json.dumps(Profile.model_validate(found).to_json(), allow_nan=False)
    assert all("value" in item or item["note"] for item in found["values"].values())


def test_a_hung_device_costs_only_its_value(server, monkeypatch):
    monkeypatch.setattr(surveys, "PROBE_SECONDS", 0.5)
    meter = server.root / "sys/class/hwmon/hwmon0/device/power1_average"
    meter.unlink()
    os.mkfifo(meter)
    assert "may be hung" in made_up.profile(server)["values"]["watts"]["note"]


def test_a_capture_never_shows_the_machine_that_reads_it(server):
    (server.root / "proc/meminfo").unlink()
    (server.root / "proc/meminfo").symlink_to("/proc/meminfo")
    assert "leads out of the capture" in made_up.profile(server)["values"]["memory"]["note"]


def test_rapl_sums_packages_and_memory_across_a_wrap(tmp_path, monkeypatch):
    def counters(*readings):
        zones = zip(("0", "0:0", "0:1"), ("package-0", "core", "dram"), readings, strict=True)
        for zone, name, energy in zones:
            files = {"name": name, "energy_uj": energy, "max_energy_range_uj": 10**9}
            machine = made_up.write(tmp_path / f"sys/class/powercap/intel-rapl:{zone}", files)
        return type(machine)(tmp_path)

    monkeypatch.setattr(power, "time", clock([10, 12]))
    rapl = power.Rapl(counters(10**9 - 10**8, 0, 0))
    counters(10**8, 5 * 10**7, 2 * 10**7)
    assert rapl.watts() == 110


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/a/b", "a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"},
        {
            "proc/self/cgroup": "3:cpu,cpuacct:/a",
            "cpu/a/cpu.cfs_quota_us": "75000",
            "cpu/a/cpu.cfs_period_us": "50000",
        },
    ],
    ids=["v2", "v1"],
)
def test_the_tightest_quota_counts(tmp_path, files):
    placed = {k if k.startswith("proc") else f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    assert limits.cpus(made_up.write(tmp_path, placed)) == 1.5


UID = "0a1b2c3d-0000-1111-2222-333344445555"


@pytest.mark.parametrize(
    ("name", "files", "verdict"),
    [
        ("slurmstepd", {"proc/7/cmdline": "slurmstepd: [5.batch]"}, "runs a Slurm job"),
        ("slurmstepd", {"proc/7/cmdline": "slurmstepd infinity"}, ""),
        ("slurmctld", {}, "runs a control plane"),
        ("a) b", {"proc/7/cgroup": f"0::/kubepods-pod{UID.replace('-', '_')}.slice"}, "runs a pod"),
        ("a", {"proc/7/cgroup": f"0::/pod{UID}", f"var/log/pods/kube-system_a_{UID}/0": ""}, ""),
        (
            "a",
            {"proc/7/cgroup": f"0::/pod{UID}", f"var/log/pods/x_sluice-gateway-a_{UID}/0": ""},
            "",
        ),
    ],
)
def test_work_is_recognised(tmp_path, name, files, verdict):
    machine = made_up.write(tmp_path, {"proc/7/stat": f"7 ({name}) S" + " 0" * 20, **files})
    assert work.owner(machine) == verdict


def test_a_machine_that_hides_its_processes_is_not_taken_for_idle(tmp_path):
    machine = made_up.write(tmp_path, {"proc/7/stat": "7 (sh) S" + " 0" * 20})
    assert work.obstacle(machine) == "hides other users' processes"
    made_up.write(tmp_path, {"proc/1/stat": "1 (init) S" + " 0" * 20})
    assert work.obstacle(machine) == ""


def test_a_claims_lock_is_work_and_ends_a_benchmark_that_has_begun(server, monkeypatch):
    # A real one can give up, for want of a BLAS, before the first look.
    monkeypatch.setattr(children, "_START", "import signal; signal.pause()")
    made_up.write(server.root, {"run/sluice/claim.lock": ""})
    assert work.owner(server) == ""
    with (server.root / "run/sluice/claim.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(children.Interrupted, match="being bootstrapped"):
            children.run("profiler.benchmarks.cpu", {"blas": []}, 30, lambda: work.owner(server))


def test_the_shipped_blas_multiplies_and_a_missing_one_says_so(monkeypatch):
    script = (
        "from profiler.benchmarks import blas; found = blas.Blas([str(blas.shipped())])\n"
        "print(found.name, found.product(10)())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.startswith("OpenBLAS") and output.endswith(" 2000.0\n")
    monkeypatch.setattr(blas, "_SYSTEM", ())
    with pytest.raises(OSError, match=r"no tuned BLAS.*nowhere\.so"):
        blas.Blas(["nowhere.so"])


class FakeNvidia:
    """Stands in for NVML, the CUDA runtime and cuBLAS. Its second card is busy and has no meter."""

    def __getattr__(self, name):
        return lambda *arguments: getattr(type(self), f"_{name}", lambda *_: 0)(*arguments) or 0

    def _nvmlDeviceGetCount_v2(count):
        count[0] = 2

    def _nvmlDeviceGetHandleByIndex_v2(index, device):
        device[0] = index + 1

    def _nvmlDeviceGetPciInfo_v3(device, pci):
        pci[0].bus = 0x30 + device.value

    def _nvmlDeviceGetName(device, name, size):
        name.value = b"Fake GPU"

    def _nvmlDeviceGetMemoryInfo(device, memory):
        memory[0].total = 80 << 30

    def _nvmlDeviceGetPowerUsage(device, milliwatts):
        milliwatts[0] = 61500
        return 3 * (device.value == 2)

    def _nvmlDeviceGetEnforcedPowerLimit(device, milliwatts):
        milliwatts[0] = 700000

    def _nvmlDeviceGetComputeRunningProcesses_v3(device, count, processes):
        return 7 * (device.value == 2)

    def _cudaSetDevice(index):
        return 101 * (index == 2)


def test_nvidias_libraries_are_read_as_documented(monkeypatch):
    card = {"model": "Fake GPU", "memoryMiB": 81920, "limitWatts": 700}
    assert nvidia.describe(FakeNvidia())["cards"] == {
        "0000:31:00.0": {**card, "watts": 61, "busy": False},
        "0000:32:00.0": {**card, "busy": True},
    }
    assert ctypes.sizeof(nvidia.PciInfo) == 68
    monkeypatch.setattr(nvidia, "time", clock(range(99)))
    assert nvidia.gflops(FakeNvidia(), FakeNvidia(), 2) == pytest.approx(2 * 17.18, abs=0.01)
    with pytest.raises(OSError, match="cudaSetDevice failed with code 101"):
        nvidia.gflops(FakeNvidia(), FakeNvidia(), 3)


@pytest.mark.parametrize("failing", ["nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetMemoryInfo"])
def test_a_gpu_that_nvml_has_lost_is_an_anomaly_until_it_answers(server, monkeypatch, failing):
    made_up.write(server.root, made_up.pci("0000:31:00.0", 0x10DE, 0x2330, 0x030200))
    fake = FakeNvidia()
    monkeypatch.setattr(gpus, "_ask_nvml", lambda _: nvidia.describe(fake))

    def anomalies(previous):
        survey = surveys.take(server, benchmark="never")
        return rounds.advance(previous, survey, rounds.Context(0))

    setattr(fake, failing, lambda *_: 15)
    ill = anomalies(None)
    assert ill["anomalies"] == {"lostGpus": "NVIDIA's driver has lost 2 of the GPUs"}
    fake.nvmlInit_v2 = lambda: 9
    assert anomalies(ill)["anomalies"] == ill["anomalies"]
    fake = FakeNvidia()
    assert anomalies(ill)["anomalies"] == {}


def test_a_gpu_whose_driver_is_silent_is_counted_and_priced_but_not_described(server):
    made_up.write(server.root, made_up.pci("0000:c1:00.0", 0x10DE, 0x2330, 0x030200))
    made_up.write(server.root, made_up.pci("0000:c2:00.0", 0x8086, 0x0BD5, 0x038000))
    found = made_up.profile(server)
    assert made_up.plain(found)["gpus"] == 4 and made_up.plain(found)["price"]
    assert "0000:c1:00.0: a capture has no driver" in found["values"]["gpuMemory"]["note"]
    assert {"gpu-nvidia", "gpu-intel"} < set(found["labels"])


@pytest.mark.parametrize(
    ("data", "counts", "note"),
    [
        (zlib.compress(FEED.encode()), [2, 1], "feed for bookworm"),
        (zlib.compress(FEED.encode())[:-9], [None, None], "cut short"),
        (b"<html>", [None, None], "cannot use the feed"),
    ],
    ids=["whole", "cut short", "no feed"],
)
def test_open_cves_are_counted_once_each_or_are_unknown(server, tmp_path, data, counts, note):
    (tmp_path / "bookworm").write_bytes(data)
    found = made_up.profile(server, cve_feed=tmp_path)
    assert [made_up.plain(found)[name] for name in cves.NAMES] == counts
    assert note in found["values"]["openCves"]["note"]


def test_versions_are_ordered_as_debian_policy_says():
    rising = "1.0~~ 1.0~rc1 1.0 1.0-1~bpo1 1.0-1 1.0-1+b1 1.0-2 1.0a 1.0+dfsg 1.0.1 1.2 1.10 1:0.1"
    versions = rising.split()
    for i, one in enumerate(versions):
        signs = [cves.compare(one, other) for other in versions]
        assert signs == [(i > j) - (i < j) for j in range(len(versions))]
    assert cves.compare("0:1.00-0", "1.0") == 0


def test_a_state_file_is_read_back_and_a_foreign_one_is_refused_untouched(server, tmp_path):
    path, found = tmp_path / "state.json", made_up.profile(server, now=time.time())
    assert local.load(path) is None
    local.save(path, found)
    assert local.load(path) == found
    for text in ("", "[]", '{"version": 2}', '{"version": 1, "values": 3}', "[" * 100000):
        path.write_text(text)
        with pytest.raises(ValueError, match="is no profile"):
            local.load(path)
