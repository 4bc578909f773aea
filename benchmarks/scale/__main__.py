import argparse
import pathlib
import sys

from benchmarks import scale
from benchmarks.scale import machines, pods, running, targets
from sluice.core.errors import SluiceError
from sluice.lab import preflight
from sluice.lab.build import debian, programs

# The virtual kubelet looks at each pod, and the manager at each Host, about once a minute.
_REST_SECONDS, _TENTHS_REST_SECONDS = 60, 5


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=scale.__doc__)
    parser.add_argument("what", choices=["pods", "machines"])
    parser.add_argument("--size", type=int, help=f"{pods.SIZE} pods, or {machines.SIZE} Machines")
    parser.add_argument("--rest-seconds", type=float, default=_REST_SECONDS)
    parser.add_argument("--logs", type=pathlib.Path, help="keep the processes' logs in this folder")
    parser.add_argument(
        "--starved", action="store_true", help="on a busy machine: longer waits and leader Leases"
    )
    options = parser.parse_args()
    step, usual = (100, pods.SIZE) if options.what == "pods" else (10, machines.SIZE)
    options.size = usual if options.size is None else options.size
    if options.size <= 0 or options.size % step:
        parser.error(f"--size must be a positive multiple of {step}")
    return options


def _measure(name, options):
    rests = (min(_TENTHS_REST_SECONDS, options.rest_seconds), options.rest_seconds)
    found = []
    for size, rest in zip((options.size // targets.GROWTH, options.size), rests, strict=True):
        print(f"\n{name}, {size}", flush=True)
        found.append(running.run(name, size, rest, options.starved, options.logs))
        for measure, value in found[-1].items():
            print(f"  {measure}: {_text(value)}", flush=True)
    return found


def _text(value):
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(n)}" for name, n in sorted(value.items())) or "none"
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def main():
    options = _options()
    preflight.require_root()
    # Out here, as the runs' namespaces have no network.
    preflight.install_programs()
    programs.kubernetes()
    debian.trees()
    if options.what == "pods":
        rows = targets.of_pods(*_measure("pods", options))
    else:
        programs.cluster_api()
        rows = targets.of_machines(*_measure("sluice", options), *_measure("instant", options))
    print(f"\n{scale.__doc__}")
    print(f"{options.what.title():40}{options.size // targets.GROWTH:9}{options.size:9}  Target")
    for row in rows:
        verdict = f"{row.target}: {'met' if row.met else 'MISSED'}" if row.target else ""
        print(f"{row.measure:40}{_text(row.tenth):>9}{_text(row.whole):>9}  {verdict}")
    return 0 if all(row.met for row in rows) else 1


try:
    sys.exit(main())
except SluiceError as error:
    sys.exit(str(error))
