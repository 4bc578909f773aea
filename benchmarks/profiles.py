"""Checks the profiler against other tools on this machine, or its anomalies in the lab.

python -m benchmarks.profiles speed
python -m benchmarks.profiles throttle
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from sluice.core.resources.kinds import Json
from sluice.lab import cgroups, commands, kubectl, layout

_LONG_ORDER = 4096
_LONG_SECONDS = 20
_REQUEST = "sluice.dev/profile-request"


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _long_dgemm() -> tuple[float, float]:
    """NumPy's own threaded DGEMM: its GFLOP/s, and how many cores it really had."""
    import numpy as np

    matrix = np.random.default_rng(0).random((_LONG_ORDER, _LONG_ORDER))
    result, products = matrix.copy(), 0
    other = matrix.copy()
    began, used = time.monotonic(), time.process_time()
    while time.monotonic() - began < _LONG_SECONDS:
        np.matmul(matrix, other, out=result)
        products += 1
    seconds = time.monotonic() - began
    return 2 * _LONG_ORDER**3 * products / seconds / 1e9, (time.process_time() - used) / seconds


def _facts_by_other_tools() -> Json:
    lines = (line.partition(":") for line in _output("lscpu").splitlines())
    cpu = {name.strip(): text.strip() for name, _, text in lines}
    functions = _output("lspci", "-n")
    return {
        "cpuModel": cpu["Model name"],
        "sockets": int(cpu["Socket(s)"]),
        "cores": int(cpu["Socket(s)"]) * int(cpu["Core(s) per socket"]),
        "threads": int(cpu["CPU(s)"]),
        "numaNodes": int(cpu["NUMA node(s)"]),
        "virtual": "Hypervisor vendor" in cpu,
        "vectorExtensions": sorted(re.findall(r"\b(?:sse4_2|avx\w*|fma|amx_\w+)\b", cpu["Flags"])),
        "gpus": len(re.findall(r" 03\w\w: (10de|1002):", functions)),
        "fpgas": len(re.findall(r"\.0 \w+: (10ee|1172):", functions)),
        "nics": len(re.findall(r" 02\w\w: ", functions)),
    }


def speed(runs: int) -> bool:
    seconds, found = [], []
    for _ in range(runs):
        began = time.monotonic()
        text = _output(
            sys.executable, "-m", "sluice.cli", "profile", "--benchmark=always", "-ojson"
        )
        seconds.append(time.monotonic() - began)
        found.append({name: v.get("value") for name, v in json.loads(text)["values"].items()})
    long, cores = _long_dgemm()
    ratios = sorted(item["gflops"] / long for item in found)
    print(f"A full profile: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s")
    print(f"A long DGEMM: {long:.1f} GFLOP/s, on {cores:.2f} cores")
    print(f"The profile's GFLOP/s over that: {' '.join(f'{ratio:.2f}' for ratio in ratios)}")
    ours = found[0] | {"nics": len(found[0]["nics"])}
    facts = _facts_by_other_tools()
    differing = {name: (ours[name], fact) for name, fact in facts.items() if ours[name] != fact}
    print(f"Of {len(facts)} facts, those that differ from lscpu's and lspci's: {differing}")
    return max(seconds) < 3 and 0.85 <= ratios[0] <= ratios[-1] <= 1.15 and not differing


def _round(host: str, request: str = "now") -> Json:
    kubectl.run("annotate", "host", host, f"{_REQUEST}={request}", "--overwrite")

    def done() -> Json | None:
        body = kubectl.get("host", host)
        return None if _REQUEST in body["metadata"].get("annotations", {}) else body

    profile: Json = commands.wait_for("the round", done, 180)["status"]["profile"]
    return profile


@contextlib.contextmanager
def _throttled(host: str, cpus: float) -> Iterator[None]:
    """From outside, so that the host cannot see the limit."""
    quota = round(cpus * 100_000)
    files = [
        (group.with_name(name), limited, free)
        for group in cgroups.create(host)
        for name, limited, free in (("cpu.max", quota, "max"), ("cpu.cfs_quota_us", quota, -1))
        if group.with_name(name).exists()
    ]
    if not files:
        sys.exit(f"{layout.NAME}'s cgroups have no cpu controller.")
    try:
        for path, limited, _ in files:
            path.write_text(str(limited))
        yield
    finally:
        for path, _, free in files:
            path.write_text(str(free))


def throttle(rounds: int) -> bool:
    host = next(h for h in kubectl.get("hosts")["items"] if "claim" not in h["spec"])
    name = host["metadata"]["name"]
    steady = [_round(name, "now" if index else "afresh") for index in range(rounds)]
    fresh = [item["values"] for item in steady if "stale" not in item["values"]["gflops"]]
    for value in ("gflops", "memoryBandwidth", "cpuShare"):
        low, *_, high = samples = sorted(item[value]["value"] for item in fresh)
        print(f"{value}: {low} to {high}, median {statistics.median(samples):g}")
    alarms = sum(bool(item.get("anomalies")) for item in steady)
    label_sets = {tuple(item["labels"]) for item in steady}
    print(f"Steady, at load {os.getloadavg()[0]:.1f}: {len(fresh)} of {rounds} rounds benchmarked,")
    print(f"  {alarms} flagged, {len(label_sets)} distinct sets of labels")
    with _throttled(name, 0.2):
        slowed = [_round(name).get("anomalies") for _ in range(3)]
    print(f"Throttled to 0.2 CPUs: {slowed}")
    freed = [bool(_round(name).get("anomalies")) for _ in range(3)]
    print(f"Freed, and still flagged: {freed}")
    return not alarms and len(label_sets) == 1 and bool(slowed[-1]) and not freed[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["speed", "throttle"])
    parser.add_argument("--rounds", type=int, help="By default, 10 for speed and 50 for throttle.")
    options = parser.parse_args()
    check, rounds = (speed, 10) if options.check == "speed" else (throttle, 50)
    sys.exit(0 if check(options.rounds or rounds) else "A target was missed.")


if __name__ == "__main__":
    main()
