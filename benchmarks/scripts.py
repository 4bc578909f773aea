"""Times `sluice sbatch` beside the real sbatch, for one script and for an array."""

import statistics
import time

from tests.e2e import harness as h

_FOLDER = "/shared/home/lab1"
_CASES = {
    "Until it is submitted": ([], 7),
    "Until it has ended": (["--wait"], 7),
    "An array of 200, until it is submitted": (["--array=1-200"], 1),
    "An array of 200, until it has ended": (["--wait", "--array=1-200"], 1),
}


def theirs(words: list[str]) -> float:
    """Timed on the controller, so without the login."""
    stamp = "date +%s.%N"
    times = h.slurm(f"{stamp}; sbatch --quiet {' '.join(words)}; {stamp}", "lab1", 300).split()
    return float(times[-1]) - float(times[0])


def ours(words: list[str]) -> float:
    began = time.monotonic()
    h.sluice("sbatch", "--quiet", *words)
    return time.monotonic() - began


def main() -> None:
    for title, (options, count) in _CASES.items():
        words = [*options, "-Jtimed", f"-D{_FOLDER}", "-o/dev/null", "--wrap=true"]
        medians = []
        for side in (theirs, ours):
            medians.append(statistics.median(side(words) for _ in range(count)))
            h.until("the queue to empty", lambda: not h.slurm("squeue -h"), 300)
        plain, sluice = medians
        print(f"{title:40} {plain:6.2f} s, by Sluice {sluice:6.2f} s, {sluice / plain:.1f} times")
        for name in h.run("get", "jobs", "--output=name").split():
            if name.startswith("job.batch/timed-"):
                h.run("delete", name, "--cascade=foreground")


if __name__ == "__main__":
    main()
