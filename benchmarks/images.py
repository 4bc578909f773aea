"""Times a large image on Sluice, with `apptainer pull`, and on containerd with overlayfs."""

import argparse
import collections
import contextlib
import datetime
import gzip
import hashlib
import os
import pathlib
import shlex
import shutil
import statistics
import tarfile
import tempfile
import threading
import time
from typing import NamedTuple

from sluice.lab import lab, layout
from slurm_bridge.runner import formats
from tests import layering
from tests.e2e import harness as h
from tests.e2e import publishing
from tests.e2e.programs import images

_TAG = "science:1"
_IMPORT = "import time; t = time.time(); import numpy, scipy, pandas; print(time.time() - t)"
_TWICE = f"python3 -c '{_IMPORT}'; python3 -c '{_IMPORT}'"
_CTR = "/usr/local/sbin/with-cgroups ctr --address /tmp/timed/socket"
_CONTAINERD = """
mkdir -p /tmp/timed; echo 'version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri"]' >/tmp/timed/config
systemd-run -q --collect --unit=timed /usr/local/sbin/with-cgroups containerd \
  --config /tmp/timed/config --root /tmp/timed/root --state /run/timed --address /tmp/timed/socket
"""
_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:6.1f} s, {self.cpu:6.1f} s of CPU, {self.megabytes:5.0f} MB"


def cost(work, *marks):
    """Of the processes that have one of `marks` in their command line, sampled every 50 ms."""
    over, peak, first, last, commands = threading.Event(), [0], {}, {}, {}

    def sample():
        resident = 0
        for pid in (path.name for path in pathlib.Path("/proc").glob("[0-9]*")):
            with contextlib.suppress(OSError):
                # A new process has its parent's command line for a moment.
                if len(commands.setdefault(pid, [])) < 10:
                    commands[pid].append(pathlib.Path(f"/proc/{pid}/cmdline").read_bytes())
                if any(mark in commands[pid][-1] for mark in marks):
                    fields = (
                        pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                    )
                    last[pid] = int(fields[11]) + int(fields[12])
                    resident += int(fields[21]) * _PAGE
        peak[0] = max(peak[0], resident)

    def follow():
        while not over.wait(0.05):
            sample()

    sample()
    first.update(last)
    (sampler := threading.Thread(target=follow)).start()
    began = time.monotonic()
    try:
        work()
    finally:
        seconds = time.monotonic() - began
        over.set()
        sampler.join()
    return Cost(seconds, (sum(last.values()) - sum(first.values())) / _TICKS, peak[0] / 1e6)


def pull(image, namespace="default"):
    return cost(lambda: h.sluice("pull", image, "-n", namespace, timeout=3600), b"/pulls/pull-")


def run(image, *command, **container):
    """The seconds from its job's launch to its first line, without the queue. And its log."""
    manifest = h.pod("timed", *command, image=image, **container)
    log, spool = h.output_of(manifest), h.spool_of(h.get("pod", "timed"))
    first = datetime.datetime.fromisoformat((spool / "main.0.log").read_text().split()[0])
    seconds = first.timestamp() - (spool / formats.RUNNER_OUTPUT).stat().st_mtime
    h.delete("pod", "--field-selector=metadata.name=timed")
    return seconds, log


def copies(blob, count, folder):
    """The same layer under other digests, by an empty gzip member before it."""
    for number in range(count):
        head = gzip.compress(b"", mtime=number + 1)
        with blob.open("rb") as source, (folder / "draft").open("w+b") as file:
            file.write(head)
            shutil.copyfileobj(source, file)
            file.seek(0)
            name = hashlib.file_digest(file, "sha256").hexdigest()
        yield (folder / "draft").rename(folder / name)


def judge(what, figure, most):
    print(f"{what}: {figure:.2f}, at most {most}", "MISSED" * (figure > most), flush=True)
    return figure <= most


def compare(image, layers, node, rounds):
    with tarfile.open(layers[0][0], "r|gz") as tar:
        sizes = [item.size for item in tar if item.isreg()]
    print(f"The image has {sum(sizes) / 1e9:.2f} GB in {len(sizes):,} files", flush=True)
    ours = pull(image)
    print(f"Sluice           {ours}", flush=True)
    theirs = cost(
        lambda: h.on(node, f"{_CTR} image pull {image} >/dev/null", timeout=1800),
        b"/tmp/timed/socket",
    )
    print(f"containerd       {theirs}", flush=True)
    added = publishing.publish("science:2", [*layers, layering.layer([layering.entry("new")])])
    times = collections.defaultdict(list)
    for number in range(rounds):
        times["small"].append(run("lab.test/busybox:1", "echo")[0])
        times["large"].append(run(image, "echo")[0])
        there = f"{_CTR} run --rm {image} timed-{number} sh -c {shlex.quote(_TWICE)}"
        for side, log in (
            ("ours", run(image, "sh", "-c", _TWICE)[1]),
            ("theirs", h.on(node, there)),
        ):
            for name, seconds in zip((side, f"{side} again"), log.split(), strict=True):
                times[name].append(float(seconds))
    median = {name: statistics.median(values) for name, values in times.items()}
    print(f"A start: {median['large']:.3f} s, and {median['small']:.3f} s with BusyBox")
    print(f"The imports: {median['ours']:.2f} s, and {median['theirs']:.2f} s on containerd")
    print(f"Once more: {median['ours again']:.2f} s, and {median['theirs again']:.2f} s")
    return ours, [
        judge("A first pull, in containerd's CPU time", ours.cpu / theirs.cpu, 0.5),
        judge("Its memory in MB", ours.megabytes, 200),
        judge("A tag that adds a file, in seconds", pull(added).seconds, 2),
        judge("A second account, in seconds", pull(image, "team-b").seconds, 2),
        judge("A cached start, in seconds more", median["large"] - median["small"], 0.3),
        judge("The imports, in containerd's time", median["ours"] / median["theirs"], 1.2),
    ]


def tenfold(layers, once):
    (blob, diff_id), small = layers[0], {"limits": {"memory": "128Mi"}}
    with tempfile.TemporaryDirectory(dir=layout.STATE) as folder:
        many = [(path, diff_id) for path in copies(blob, 10, pathlib.Path(folder))]
        image = publishing.publish("science:tenfold", many)
    large = pull(image)
    print(f"Ten times that   {large}", flush=True)
    everything = "find /usr -type f -exec cat {} + | wc -c"
    seconds, log = run(image, "sh", "-c", everything, resources=small)
    print(f"A pod of 128Mi reads {int(log) / 1e9:.2f} GB of it in {seconds:.1f} s")
    return judge("Ten times the size, in CPU time", large.cpu / once.cpu, 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--quick", action="store_true", help="leave Apptainer out")
    options = parser.parse_args()
    lab.require_up()
    layers = publishing.base(_TAG, images.build(_TAG))
    image, cache = publishing.publish(_TAG, layers), layout.SHARED / "timed-images"
    worker, node = h.hosts_in("cloud-workers")[0], h.hosts_in("hpc-compute")[0]
    with contextlib.ExitStack() as stack:
        h.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team-b"}})
        h.pod_policy(images={"shared": {"path": f"/shared/{cache.name}", "account": "nobody"}})
        stack.callback(shutil.rmtree, cache)
        stack.callback(h.pod_policy, images=None)
        h.on(worker, _CONTAINERD)
        stack.callback(h.on, worker, "systemctl stop timed; rm -r /tmp/timed")
        once, verdicts = compare(image, layers, worker, options.rounds)
        verdicts.append(tenfold(layers, once))
        if not options.quick:
            script = f"apptainer -s pull --disable-cache /tmp/timed.sif docker://{image}"
            stack.callback(h.on, node, "rm -f /tmp/timed.sif")
            spent = cost(lambda: h.on(node, script, "lab1", timeout=3600), b"/opt/apptainer/")
            print(f"apptainer pull   {spent}")
    raise SystemExit(0 if all(verdicts) else "A target was missed.")


if __name__ == "__main__":
    main()
