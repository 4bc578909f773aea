"""Times pods on Slurm beside plain sbatch of the same container, and counts Sluice's requests."""

import argparse
import collections
import concurrent.futures
import contextlib
import json
import random
import re
import statistics
import time

from sluice.lab import cgroups, lab, layout, services
from tests.e2e import api
from tests.e2e import harness as h

EXTRA_SECONDS, THROUGHPUT_RATIO, ARRAY_RATIO, REQUESTS_A_SECOND = 0.4, 1.5, 1.3, 1
NAMESPACE = "benchmark"
CLIENTS = 4
# What a pod gets: its own processes, host name and writable root.
APPTAINER = "apptainer -s exec --containall --writable-tmpfs --hostname job {image} true"
# Runs on the controller. Each job tells it through a FIFO, so that nothing polls Slurm.
DRIVER = """
import concurrent.futures, os, subprocess, sys, time
command, jobs, clients = sys.argv[1], *map(int, sys.argv[2:])
fifo = f"/shared/benchmark-{os.getpid()}"
os.mkfifo(fifo)
ends = open(fifo, "r+b", buffering=0)
def submit(options):
    script = f"{command}; echo -n $? > {fifo}"
    subprocess.run(["sbatch", "-Qo/dev/null", *options, "--wrap", script], check=True)
began = time.monotonic()
with concurrent.futures.ThreadPoolExecutor(clients or 1) as pool:
    list(pool.map(submit, [[]] * jobs if clients else [[f"--array=1-{jobs}"]]))
assert all(ends.read(1) == b"0" for _ in range(jobs))
print(time.monotonic() - began)
os.unlink(fifo)
"""


def plain(image, jobs, clients=CLIENTS):
    """Seconds from the first sbatch until the last container has ended. No clients: one array."""
    (layout.SHARED / "driver.py").write_text(DRIVER)
    command = APPTAINER.format(image=image)
    return float(h.slurm(f"python3 driver.py '{command}' {jobs} {clients}", "lab1", timeout=900))


def create(count, **spec):
    manifest = h.pod("", "true", namespace=NAMESPACE, spec=spec)
    manifest["metadata"]["generateName"] = "timed-"
    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
        made = pool.map(lambda _: api.create(NAMESPACE, manifest), range(count))
        return {body["metadata"]["name"] for body in made}


def pods(count, **spec):
    """Seconds from the first create until the last pod is Succeeded."""
    path = api.path(NAMESPACE, "pods")
    version = api.request("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]
    ended = "status.phase!=Pending,status.phase!=Running"
    query = f"watch=1&resourceVersion={version}&fieldSelector={ended}"
    with contextlib.closing(api.raw("GET", f"{path}?{query}", preload_content=False)) as watch:
        began = time.monotonic()
        left = create(count, **spec)
        for line in watch:
            body = json.loads(line)["object"]
            if body["metadata"]["name"] in left:
                assert body["status"]["phase"] == "Succeeded", body["status"]
                left.remove(body["metadata"]["name"])
                if not left:
                    return time.monotonic() - began
    raise SystemExit("The watch ended before the pods did.")


def indexed_job(count):
    """Seconds from its creation until the Job is Complete."""
    path = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
    counts = {"completionMode": "Indexed", "completions": count, "parallelism": count}
    spec = counts | {"backoffLimit": 0, "template": {"spec": h.pod("", "true")["spec"]}}
    began = time.monotonic()
    made = api.request("POST", path, h.thing("Job", "timed", "batch/v1", spec=spec))
    query = f"watch=1&resourceVersion={made['metadata']['resourceVersion']}"
    with contextlib.closing(api.raw("GET", f"{path}?{query}", preload_content=False)) as watch:
        for line in watch:
            body = json.loads(line)["object"]
            assert not body["status"].get("failed"), body["status"]
            if h.condition(body, "Complete"):
                took = time.monotonic() - began
                api.request("DELETE", f"{path}/timed?propagationPolicy=Background")
                return took
    raise SystemExit("The watch ended before the Job did.")


def clear():
    api.request("DELETE", api.path(NAMESPACE, "pods"))
    spools = layout.SHARED / "sluice/lab1/pods"
    h.until(
        "the pods to go", lambda: not api.request("GET", api.path(NAMESPACE, "pods"))["items"], 300
    )
    h.until("the spools to go", lambda: len(list(spools.iterdir())) <= len(h.items("pods", "-A")))


def latency(image, rounds):
    sides = {
        "sbatch": lambda: plain(image, 1),
        "Sluice": lambda: pods(1),
        "kubelet": lambda: pods(1, runtimeClassName=None),
    }
    times, jitter = collections.defaultdict(list), random.Random(0)
    for _ in range(rounds):
        for side, run in sides.items():
            h.until("an empty queue", lambda: not h.slurm("squeue -h"))
            # Slurm and the kubelet work in ticks, and a steady rhythm would fall in with them.
            time.sleep(jitter.random())
            times[side].append(run())
    clear()
    median = {side: statistics.median(values) for side, values in times.items()}
    for side, values in times.items():
        print(f"One by {side}: median {median[side]:.2f} s, {min(values):.2f} to {max(values):.2f}")
    extra = median["Sluice"] - median["sbatch"]
    share = median["Sluice"] / median["kubelet"]
    print(f"Sluice adds {extra:.2f} s, and takes {share:.2f} of the kubelet's time")
    return extra <= EXTRA_SECONDS and median["Sluice"] < median["kubelet"]


def compare(title, baseline, sluice, target):
    took = {}
    for side, run in (("sbatch", baseline), ("Sluice", sluice)):
        before = {name: cgroups.cpu_seconds(name) for name in services.names()}
        took[side] = run()
        used = {name: cgroups.cpu_seconds(name) - before[name] for name in before}
        shares = ", ".join(f"{name} {value:.1f}" for name, value in used.items() if value > 0.5)
        print(f"{title} by {side}: {took[side]:.1f} s. CPU seconds: {shares}", flush=True)
    clear()
    print(f"Sluice takes {took['Sluice'] / took['sbatch']:.2f} times as long")
    return took["Sluice"] / took["sbatch"] <= target


def throughput(image, count):
    sides = (lambda: plain(image, count), lambda: pods(count))
    return compare(f"{count} jobs", *sides, THROUGHPUT_RATIO)


def array(image, count):
    sides = (lambda: plain(image, count, 0), lambda: indexed_job(count))
    return compare(f"An array of {count}", *sides, ARRAY_RATIO)


def requests(count, seconds):
    gate = h.Gate(f"-N{len(h.hosts_in('hpc-compute'))} --exclusive").wait("RUNNING")
    create(count)
    h.until("the queue", lambda: len(h.slurm("squeue -ht PD -o %A").split()) == count, 300)
    # The sleep is the measurement's window.
    report = h.slurm(f"sdiag --reset >/dev/null; sleep {seconds}; sdiag", timeout=seconds + 60)
    rows = re.findall(r"^\s+(\w+)\s+\(\s*\d+\) count:(\d+)", report.partition("by user")[0], re.M)
    counts = {name: int(n) for name, n in rows if name != "REQUEST_STATS_INFO"}
    clear()
    gate.open()
    rate = sum(counts.values()) / seconds
    print(f"With {count} pods waiting, slurmctld gets {rate:.2f} requests a second: {counts}")
    return rate <= REQUESTS_A_SECOND


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["latency", "throughput", "array", "requests"])
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--pods", type=int, default=500)
    options = parser.parse_args()
    lab.require_up()
    h.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    h.until("its account", lambda: h.get("serviceaccount", "default", "-n", NAMESPACE))
    pods(1, runtimeClassName=None)
    pods(1)
    image = "/shared/plain-busybox.sif"
    pull = f"apptainer -s pull -F --disable-cache {image} docker://lab.test/busybox:1"
    h.on(h.hosts_in("hpc-compute")[0], pull)
    parts = {
        "latency": lambda: latency(image, options.rounds),
        "throughput": lambda: throughput(image, options.pods),
        "array": lambda: array(image, options.pods),
        "requests": lambda: requests(options.pods, 60),
    }
    missed = [name for name, part in parts.items() if options.only in (None, name) and not part()]
    raise SystemExit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
