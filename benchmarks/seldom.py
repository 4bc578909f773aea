"""Times how soon a pod's news shows on the lab's strict site, with squeue once in five minutes."""

import argparse
import datetime
import statistics
import time

from sluice.lab.strict import site
from tests.e2e import api
from tests.e2e import harness as h
from tests.e2e.strict import centre


def seen(name, *phases):
    """When the API server first shows one of these phases."""
    give_up = time.monotonic() + 60
    while api.pod("default", name)["status"]["phase"] not in phases:
        assert time.monotonic() < give_up, f"{name} is not {phases[0]}"
        time.sleep(0.02)
    return time.time()


def delays(name, where):
    """From the container's first line to Running, and from its last to Succeeded."""
    api.create("default", h.shell(name, "echo first; sleep 2; echo last", spec=where))
    shown = seen(name, "Running", "Succeeded"), seen(name, "Succeeded")
    lines = api.log("default", name, "timestamps=true").decode().splitlines()
    written = (datetime.datetime.fromisoformat(line.split()[0]).timestamp() for line in lines)
    return [late - early for late, early in zip(shown, written, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=10, help="run one after the other")
    count = parser.parse_args().pods
    site.add()
    with centre.attached("timed", squeueSeconds=300) as where:
        found = [delays(f"timed-{number}", where) for number in range(count)]
    for what, seconds in zip(("start", "end"), zip(*found, strict=True), strict=True):
        print(f"{what}: median {statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
