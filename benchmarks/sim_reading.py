"""The CPU time to read a history as sacct prints it, over the time to read the same jobs as SWF."""

import argparse
import functools
import pathlib
import tempfile

import simulator as sim
from benchmarks import sim_speed
from simulator.inputs.sacct import fields
from tests.unit.simulator import dumps

_SHORT = "JobID Submit Start Elapsed Timelimit NNodes NCPUS AllocTRES"
_FULL = fields.COMMAND.split()[-1].replace(",", " ")
_SWF_WIDTHS = (5, 8, 6, 6, 4, 6, 5, 4, 6, 5, 2, 3, 3, 3, 2, 2, 2, 2)
_FORMS = {
    "-XP, 8 columns": functools.partial(dumps.text, names=_SHORT),
    "-XP, the manual's 13 columns": functools.partial(dumps.text, names=_FULL),
    "-P, 8 columns, 2 steps a job": functools.partial(
        dumps.text, names=_SHORT, steps=("batch", "extern")
    ),
    "-X, 8 columns of fixed width": functools.partial(dumps.text, names=_SHORT, delimiter=""),
    "--json": functools.partial(dumps.document, version=44),
}


def _swf(jobs: list[dict[str, int]]) -> str:
    """In the columns of the Parallel Workloads Archive's logs."""
    lines = ["; MaxProcs: 1024"]
    for number, job in enumerate(jobs, 1):
        times = (job["eligible"] - dumps.EPOCH, job["start"] - job["eligible"], job["run"])
        sizes = (job["cpus"], -1, -1, job["cpus"], job["limit"], job["memory"])
        row = (number, *times, *sizes, 1, str(job["user"])[4:], 1, -1, -1, 1, -1, -1)
        lines.append(" ".join(map(str.rjust, map(str, row), _SWF_WIDTHS)))
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[2000, 200_000], help="of jobs")
    with tempfile.TemporaryDirectory() as folder:

        def cost(content: str, count: int) -> float:
            (path := pathlib.Path(folder, "trace")).write_text(content)
            assert len(sim.read_trace(path)[0]) == count
            return sim_speed.least_cpu(functools.partial(sim.read_trace, path))

        for count in parser.parse_args().counts:
            jobs = dumps.history(count)
            floor = cost(log := _swf(jobs), count)
            print(f"{count:,} jobs as SWF: {floor * 1000:.1f} ms")
            for form, printed in _FORMS.items():
                ratio = cost(dump := printed(jobs), count) / floor
                size = len(dump) / len(log)
                print(f"  sacct {form}: {ratio:.2f} times that, for {size:.1f} times the bytes")


if __name__ == "__main__":
    main()
