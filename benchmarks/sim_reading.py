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
# The jobs of a day, and those that the day before has too.
_DAY, _OVERLAP = 500, 50
_FORMS = {
    "-XP, 8 columns": functools.partial(dumps.text, names=_SHORT),
    "-XP, the manual's 13 columns": functools.partial(dumps.text, names=_FULL),
    "-P, 8 columns, 2 steps a job": functools.partial(
        dumps.text, names=_SHORT, steps=("batch", "extern")
    ),
    "-X, 8 columns of fixed width": functools.partial(dumps.text, names=_SHORT, delimiter=""),
    "-XP, 8 columns, with energy": lambda jobs: dumps.text(
        [job | {"metered": True} for job in jobs], _SHORT
    ),
    "-XP, 8 columns, daily dumps joined": lambda jobs: "".join(
        dumps.text(jobs[max(at - _OVERLAP, 0) : at + _DAY], _SHORT)
        for at in range(0, len(jobs), _DAY)
    ),
    "-XPn, 8 columns and no header": functools.partial(dumps.text, names=_SHORT, header=False),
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


def _costs(paths: list[pathlib.Path]) -> list[float]:
    """The least of several, taken in turns so that a busy spell of the machine meets all alike."""
    rounds = [
        [sim_speed.least_cpu(functools.partial(sim.read_trace, p)) for p in paths] for _ in range(3)
    ]
    return list(map(min, *rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[2000, 30_000], help="jobs")
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as folder:
            jobs, paths = dumps.history(count), []
            for index, printed in enumerate([_swf, *_FORMS.values()]):
                paths.append(pathlib.Path(folder, str(index)))
                paths[-1].write_text(printed(jobs))
                assert len(sim.read_trace(paths[-1])[0]) == count
            floor, *costs = _costs(paths)
            print(f"{count:,} jobs as SWF: {floor * 1000:.1f} ms")
            for form, cost, path in zip(_FORMS, costs, paths[1:], strict=True):
                size = path.stat().st_size / paths[0].stat().st_size
                print(
                    f"  sacct {form}: {cost / floor:.2f} times that, for {size:.1f} times the bytes"
                )


if __name__ == "__main__":
    main()
