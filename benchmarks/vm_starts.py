"""Times three ways to a machine that a cluster can claim: stock image, golden image, and resume."""

import argparse
import statistics
import time

from tests.e2e import guests
from tests.e2e import harness as h

LIMIT_RATIO = 0.5


def start(*, golden):
    began = time.monotonic()
    name = guests.order()
    host = guests.until_phase(name, "Available")
    seconds = time.monotonic() - began
    assert host["spec"]["instance"]["record"].get("golden", False) == golden
    guests.on(name, "command -v slurmd")
    return name, seconds


def resume(name):
    guests.change(name, suspended=True)
    guests.until_phase(name, "Off")
    assert not guests.domains()
    began = time.monotonic()
    guests.change(name, suspended=False)
    guests.until_phase(name, "Available")
    return time.monotonic() - began


def measure(rounds):
    times = {"stock": [], "golden": [], "resume": []}
    for _ in range(rounds):
        guests.machines()
        h.until("the golden image to go", lambda: not guests.files(), guests.PATIENCE)
        times["stock"].append(start(golden=False)[1])
        guests.delete_all()
        # Not timed: this one also gives the image.
        guests.machines(goldenImage=True)
        start(golden=False)
        guests.delete_all()
        name, seconds = start(golden=True)
        times["golden"].append(seconds)
        times["resume"].append(resume(name))
        guests.delete_all()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    rounds = max(1, parser.parse_args().rounds)
    with guests.site():
        times = measure(rounds)
    ratios = {
        way: statistics.median(a / b for a, b in zip(seconds, times["stock"], strict=True))
        for way, seconds in times.items()
    }
    for way, seconds in times.items():
        print(f"{way:<8}{ratios[way]:5.2f} of stock  {', '.join(f'{s:.1f} s' for s in seconds)}")
    if max(ratios["golden"], ratios["resume"]) > LIMIT_RATIO:
        raise SystemExit(f"A golden image and a resume must take at most {LIMIT_RATIO} of stock.")


if __name__ == "__main__":
    main()
