"""Times what a container's own user costs: its start, and each call that Sluice answers."""

import json

from benchmarks import network
from tests.e2e import harness as h
from tests.e2e.network import worlds

_MORE_START_SECONDS = 0.1
_CALLS = """
import json, os, statistics, time
def median(work, count):
    times = []
    for _ in range(count):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000
def run():
    os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
def drop():
    if not (child := os.fork()):
        os.setgid(5); os.setuid(5); os._exit(os.getuid())
    assert os.waitpid(child, 0)[1] == 5 << 8
open("/a", "w").close()
print(json.dumps({
    "stat": median(lambda: os.stat("/a"), 2000),
    "chown": median(lambda: os.chown("/a", 5, 5), 2000),
    "rename": median(lambda: (os.rename("/a", "/b"), os.rename("/b", "/a")), 1000) / 2,
    "Running a program": median(run, 300),
    "A child that drops root": median(drop, 100),
}))
"""


def main() -> None:
    node = h.hosts_in("hpc-compute")[0]
    with worlds.empty() as world:
        found = {}
        for name, placement in (("real", {}), ("near", worlds.SLURM)):
            world.add(name, placement | {"restartPolicy": "Never"}, 8090)
            world.ready(name)
            found[name] = json.loads(world.run(name, "python3", "-c", _CALLS))
        for call, real in found["real"].items():
            print(f"{call:24} {real:7.3f} ms on a kubelet, {found['near'][call]:7.3f} ms on Slurm")
        own, account = network.start_seconds(world, node, without="security")
        missed = own - account > _MORE_START_SECONDS
        print(f"A pod's run: {own:.3f} s, and {account:.3f} s as the account", "MISSED" * missed)


if __name__ == "__main__":
    main()
