"""How soon real Chromium shows a large pool, and a change in it. It needs root, and no lab."""

import argparse
import asyncio
import contextlib
import itertools
import statistics
import threading
import time

from benchmarks import made_up_pool
from sluice.core import shipped
from sluice.core.kube.caching import Cache
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.kube.watching import Watch
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Key
from sluice.lab import commands, scratch
from sluice.lab.build import programs
from tests.e2e import browsing

FIRST_VIEW_SECONDS, CHANGE_SECONDS = 2.0, 1.0
CHURN_A_SECOND = 50
# Resolves to the time of day once the frame in which the test first holds has been painted.
_PAINTED = """(test) => new Promise((done, fail) => {
  setTimeout(() => fail(new Error(`Waited a minute for ${test}`)), 60000);
  const tell = () => done(Date.now() / 1000);
  const look = () => test() ? setTimeout(tell) : requestAnimationFrame(look);
  requestAnimationFrame(look);
})"""


class Cluster:
    """The API from ordinary code, as Playwright has this thread's event loop."""

    def __init__(self, kubeconfig):
        self.kubeconfig, self._loop = kubeconfig, asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.api = self.do(self._connect())

    async def _connect(self):
        return Client(Credentials(self.kubeconfig))

    def start(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def do(self, work):
        return self.start(work).result()

    def kubectl(self, *words):
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.kubeconfig.parent}/cache"]
        return commands.run(programs.kubernetes() / "kubectl", *flags, *words)


@contextlib.contextmanager
def large_pool(hosts, jobs):
    with scratch.control_plane() as plane:
        cluster = Cluster(plane.kubeconfig)
        cluster.kubectl("apply", "--server-side", "--kustomize", shipped.CONFIG)
        cluster.kubectl("create", "--filename", programs.cluster_api() / "core/crd/bases")
        cluster.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
        with commands.step(f"Making {hosts:,} hosts and {jobs:,} jobs"):
            cluster.do(made_up_pool.fill(cluster.api, hosts, jobs))
        binding = ["--clusterrole=sluice-viewer", "--serviceaccount=default:default"]
        cluster.kubectl("create", "clusterrolebinding", "viewer", *binding)
        yield cluster
        cluster.do(cluster.api.__aexit__())


def painted(page, test):
    return page.evaluate(f"({_PAINTED})(() => {test})")


def first_view(page, began, hosts, jobs):
    """Until every tile is there, and until the queues count every job."""
    tiles = painted(page, f"document.querySelectorAll('.tile').length === {hosts}")
    counts = "[...document.querySelectorAll('.queue p')]"
    total = f"{counts}.reduce((sum, p) => sum + (parseInt(p.textContent.replace(',', '')) || 0), 0)"
    return tiles - began, painted(page, f"{total} === {jobs}") - began


async def listing(api, *wanted):
    began = time.time()
    await asyncio.gather(*(api.items(kind) for kind in wanted))
    return time.time() - began


def changes(cluster, page, rounds, kind, name, patch, test):
    """From the write until a plain watch has it, and until the page shows it."""
    heard = []
    watch = Watch(kind, Cache(lambda body: body), "default", fieldSelector=f"metadata.name={name}")
    cluster.do(watch.fill(cluster.api))
    watching = cluster.start(watch.follow(cluster.api, lambda: heard.append(time.time())))
    found = []
    for number in range(rounds):
        heard.clear()
        began, change = time.time(), {"status": patch(number)}
        cluster.start(cluster.api.patch(kind, Key("default", name), change, subresource="status"))
        shown = painted(page, test(number))
        found.append((commands.wait_for("the watch", lambda: heard)[0] - began, shown - began))
    watching.cancel()
    return zip(*found, strict=True)


async def churn(api, jobs):
    began = time.monotonic()
    for number in itertools.count(1):
        key = Key("default", f"job-{1 + number % (jobs - 1)}")
        await api.patch(kinds.POD, key, {"status": {"message": f"{number}"}}, subresource="status")
        await asyncio.sleep(began + number / CHURN_A_SECOND - time.monotonic())


def measure(cluster, browser, hosts, jobs, rounds):
    """Each row is a title, the baseline's times, the page's times, and a target."""
    tiles_need = (Host.KIND, kinds.MACHINE)
    some = [cluster.do(listing(cluster.api, *tiles_need)) for _ in range(rounds)]
    every = [
        cluster.do(listing(cluster.api, *tiles_need, kinds.NODE, kinds.POD)) for _ in range(rounds)
    ]
    cold = []
    for _ in range(rounds):
        token = cluster.kubectl("create", "token", "default").strip()
        with (
            browsing.dashboard(cluster.kubeconfig, "--bearer") as served,
            browsing.tab(browser) as page,
        ):
            page.goto(served.url)
            page.get_by_label("Token").fill(token)
            began = time.time()
            page.keyboard.press("Enter")
            cold.append(first_view(page, began, hosts, jobs))
    yield "A new identity's tiles", some, [times[0] for times in cold], FIRST_VIEW_SECONDS
    yield "A new identity's queues", every, [times[1] for times in cold], FIRST_VIEW_SECONDS

    with browsing.dashboard(cluster.kubeconfig) as served:
        warm = []
        for _ in range(1 + rounds):
            with browsing.tab(browser) as page:
                began = time.time()
                page.goto(served.link, wait_until="commit")
                warm.append(first_view(page, began, hosts, jobs)[1])
        yield "Tiles and queues, in a new browser", every, warm[1:], FIRST_VIEW_SECONDS
        with browsing.tab(browser) as page:
            page.goto(served.link)
            first_view(page, 0, hosts, jobs)
            churning = cluster.start(churn(cluster.api, jobs))
            yield (
                "A host's change",
                *changes(
                    *(cluster, page, 4 * rounds, Host.KIND, "host-0"),
                    lambda n: {"phase": "Claimed" if n % 2 else "Unavailable"},
                    lambda n: f"document.querySelectorAll('.tile.troubled').length === {1 - n % 2}",
                ),
                CHANGE_SECONDS,
            )
            page.get_by_role("link", name="Jobs", exact=True).click()
            page.get_by_label("Search jobs").fill("default/job-0")
            yield (
                "A job's change",
                *changes(
                    *(cluster, page, 4 * rounds, kinds.POD, "job-0"),
                    lambda n: {"phase": "Failed", "message": f"round {n}."},
                    lambda n: f"document.querySelector('.why')?.textContent === 'round {n}.'",
                ),
                CHANGE_SECONDS,
            )
            assert churning.cancel(), churning.exception()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    given, missed = parser.parse_args(), False
    with large_pool(given.hosts, given.jobs) as cluster, browsing.chromium() as browser:
        print(f"{'':36}{'Baseline':>9}{'Median':>9}{'Worst':>9}{'Ratio':>7}  Target")
        for title, plain, times, target in measure(
            cluster, browser, given.hosts, given.jobs, given.rounds
        ):
            base, median = statistics.median(plain), statistics.median(times)
            met = max(times) <= target
            verdict = f"{target:g} s: {'met' if met else 'MISSED'}"
            figures = f"{base:7.3f} s{median:7.2f} s{max(times):7.2f} s{median / base:7.1f}"
            print(f"{title:36}{figures}  {verdict}", flush=True)
            missed |= not met
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
