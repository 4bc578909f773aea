"""Puts work on the lab, and photographs the dashboard: wide and narrow, light and dark.

Run it after `sluice lab up --hosts 12` and `hack/demo`. It leaves the lab busy; take it down after.
"""

import argparse
import itertools
import pathlib
import re
import time

import yaml

from sluice.core import clock, shipped
from sluice.lab import layout
from tests.e2e import browsing
from tests.e2e import harness as h

SLUICE = "sluice.dev/v1alpha1"
WHOLE_NODE = "--exclusive --time=20 --output=/dev/null"
VIEWS = ("pool", "pool/host-2", "jobs", "jobs/default%2Ftrain", "clusters", "leases", "sites")


def furnish():
    count = len(h.items("hosts"))
    lending = {"namespaces": [{"name": "team-b", "quota": {"instances": 2}}], "hostSelector": {}}
    main = {"quota": {"instances": count, "cpus": 2 * count}}
    h.apply(h.thing("Site", "central", SLUICE, spec=main))
    h.apply(h.thing("Site", "west", SLUICE, spec={"hourlyPrice": 0.4, "lending": lending}))
    for number in range(count):
        site = "central" if number < count - 2 else "west"
        h.patch("host", layout.host_name(number), {"spec": {"site": site}})
    key = layout.SSH_KEY.with_suffix(".pub").read_text().strip()
    end = clock.format_time(time.time() + 8 * 3600)
    lease = {"type": "Host", "user": "lab2", "sshKeys": [key], "until": end}
    metadata = {"name": "workbench", "namespace": "team-b"}
    h.apply(h.thing("HostLease", "", SLUICE, spec=lease) | {"metadata": metadata})
    h.patch("slurmbridge", "hpc", {"spec": {"mirror": {"namespace": "default"}}})
    balancer = yaml.safe_load((shipped.EXAMPLES / "balancer/balancer.yaml").read_text())
    balancer["spec"]["groups"][0]["max"] = count // 2
    h.apply(balancer)


def load(page):
    def tiles(selector, count):
        h.until(selector, lambda: page.locator(f".tile{selector}").count() >= count, 120)

    script = "for i in $(seq 9999); do echo epoch $i; sleep 1; done"
    h.apply(h.shell("train", script))
    for number, seconds in enumerate((20, 25, 30, *[900] * 9)):
        h.slurm(f"sbatch -J run-{number} {WHOLE_NODE} --wrap 'sleep {seconds}'", "lab1")
    tiles(".Slurm.busy", 6)
    web = h.web("web", "")
    spec = web["spec"]["template"]["spec"]
    del spec["nodeSelector"]
    spec["containers"][0]["resources"] = {"requests": {"cpu": "900m"}}
    h.apply(web | {"spec": web["spec"] | {"replicas": 8}})
    tiles(".Kubernetes.busy", 3)
    h.sluice("move", "host-2", "--to=cloud-workers", "--no-wait")
    tiles(".moving", 1)


def shoot(page, url, folder):
    sizes = {"wide": browsing.DESKTOP, "narrow": browsing.PHONE}
    for (width, size), scheme in itertools.product(sizes.items(), ("light", "dark")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        for view in (*VIEWS, "simulate"):
            page.goto(f"{url}#/{view}")
            if view == "simulate":
                page.get_by_role("button", name="Compare").click()
            page.evaluate("new Promise(requestAnimationFrame)")
            h.until("the view", lambda: not page.locator(".working, .log:empty").count())
            page.evaluate("scrollTo(0, 0)")
            name = f"{re.sub('/.*', '-open', view)}-{width}-{scheme}.png"
            page.screenshot(path=folder / name, full_page="/" not in view, animations="disabled")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    target = parser.parse_args().folder
    furnish()
    with (
        browsing.dashboard(layout.KUBECONFIG) as served,
        browsing.chromium() as browser,
        browsing.tab(browser) as opened,
    ):
        opened.goto(served.link)
        load(opened)
        shoot(opened, served.url, target)
