"""The dashboard in real Chromium: as the lab's admin, and as somebody who may only look."""

import base64
import contextlib
import datetime
import json
import re
import signal
import subprocess

import pytest
import yaml
from playwright.sync_api import expect

from sluice import release
from sluice.core import clock, names, shipped
from sluice.dashboard import server
from sluice.lab import commands, kubectl, layout
from tests import support
from tests.e2e import browsing, clusterctl, in_cluster
from tests.e2e import harness as h

IN_TEAM = "--namespace=team-b"
MARKUP = "<img src=x onerror=alert(1)><b>é</b>"
SLOW = {"timeout": 90_000}
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as started:
        yield started


@pytest.fixture(scope="module")
def own():
    with browsing.dashboard(layout.KUBECONFIG) as served:
        yield served


@pytest.fixture
def page(browser, own):
    with browsing.tab(browser) as opened:
        opened.goto(own.link)
        expect(opened.get_by_role("banner")).to_contain_text("Live")
        yield opened


def go(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tile(page, host):
    return page.locator(f"[data-host={host}]")


def reach(page, target, key="Tab"):
    """With the keyboard alone."""
    expect(target).to_be_enabled(**SLOW)
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"{key} does not reach {target}")


def choose(page, name):
    reach(page, page.get_by_role("button", name=name, exact=True))
    page.keyboard.press("Enter")


def test_a_comparison_is_run_on_an_example_and_on_an_upload(page):
    go(page, "Simulate")
    press(page, "Compare")
    waits = page.get_by_role("row").filter(has_text="Mean wait")
    expect(waits).to_be_visible(**SLOW)
    example = shipped.EXAMPLES / "simulator/batch.yaml"
    words = ["--policy=fcfs,sjf,easy", "--seed=0", "--seeds=3"]
    printed = " ".join(h.sluice("sim", "compare", example, *words).stdout.split())
    assert " ".join(waits.inner_text().split()) in printed
    expect(page.locator(".plot .line")).to_have_count(6)

    page.get_by_label("Your own trace").check()
    page.get_by_label("Hosts", exact=True).fill("2")
    trace = "\ufeffSubmit,Duration,Nodes\r\n0,100,1\r\n1,100,2\r\n2,50,1\r\n"
    for text, shown in (("submit,nodes\n1,1\n", ".problem"), (trace, ".stack h2")):
        file = {"name": f"{MARKUP}.csv", "mimeType": "text/csv", "buffer": text.encode()}
        page.get_by_label("Trace", exact=True).set_input_files(file)
        page.get_by_label("CPUs each").fill("1")
        press(page, "Compare")
        expect(page.locator(shown).first).to_contain_text(MARKUP)
    # The last job waits 198 s behind the wide one, unless it is backfilled.
    expect(waits.get_by_role("cell")).to_have_text(["99.0 s", "33.0 s"])


@pytest.mark.slow
@pytest.mark.promise
def test_a_host_is_moved_by_keyboard_after_a_prediction_then_drained_and_replaced(page):
    host, before = h.hosts_in("hpc-compute")[-1], set(h.hosts_in("hpc-compute"))
    job = h.Gate(f"-w {host} --time=30").wait("RUNNING")
    expect(tile(page, host)).to_have_accessible_name(f"{host}: Slurm, 1 job")
    reach(page, tile(page, "host-0"))
    reach(page, tile(page, host), "ArrowRight")
    page.keyboard.press("Enter")
    drawer = page.get_by_role("dialog", name=host, exact=True)
    expect(drawer).to_contain_text(f"Slurm's job {job.id}")
    expect(drawer.get_by_role("rowheader", name="cores")).to_be_visible()
    choose(page, "Move…")
    patient = re.compile(f"{host} would be empty in (2.|30) min, and join cloud-workers")
    expect(page.locator(".prediction")).to_contain_text(patient, **SLOW)
    page.get_by_label("Jobs that still run").select_option("Requeue them after a day")
    page.get_by_label("Jobs that still run").select_option("Requeue them now")
    expect(page.get_by_role("alert")).to_contain_text(f"Running now: {job.id}.")
    expect(page.locator(".prediction")).to_contain_text("Jobs and pods stopped", **SLOW)
    page.get_by_label("Jobs that still run").select_option(index=0)
    expect(page.locator(".prediction")).to_contain_text(patient, **SLOW)
    assert "move" not in h.get("host", host)["spec"]
    choose(page, "Move")
    expect(tile(page, host)).to_have_accessible_name(f"{host}: Slurm, Draining, to cloud-workers")
    expect(drawer.locator(".progress")).to_contain_text(job.id)
    job.open()
    expect(tile(page, host)).to_have_accessible_name(f"{host}: Kubernetes, Idle", **SLOW)
    assert host in h.hosts_in("cloud-workers")
    assert h.job_state(job.id) == "COMPLETED"
    expect(drawer).to_contain_text("Move done")

    choose(page, "Drain…")
    expect(page.locator(".prediction")).to_contain_text(
        "would be empty at once, and be free", **SLOW
    )
    choose(page, "Drain")
    expect(page.get_by_role("dialog")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(tile(page, host)).to_be_focused()
    expect(tile(page, host)).to_have_accessible_name(f"{host}: Free", **SLOW)

    go(page, "Clusters")
    press(page, "Scale hpc-compute")
    page.get_by_role("spinbutton").fill(str(len(before)))
    press(page, "Scale")
    expect(page.get_by_role("main")).to_contain_text(
        f"{len(before)} of {len(before)} ready", **SLOW
    )
    assert len(h.hosts_in("hpc-compute")) == len(before)


def test_a_log_is_followed_and_users_text_stays_text(page):
    script = 'echo "$0"; until [ -e /tmp/go ]; do sleep 0.1; done; printf "\\033[1mlater\\n"'
    h.apply(h.pod("talker", "sh", "-c", script, MARKUP))
    held, idle = h.Gate(f"--hold -J '{MARKUP}'"), h.hosts_in("hpc-compute")[-1]
    go(page, "Jobs")
    try:
        press(page, "List them…")
        press(page, "List them")
        expect(page.get_by_role("dialog")).to_have_count(0)
        page.get_by_label("Search jobs").fill("ONERROR lab1")
        expect(page.locator(".jobs li")).to_have_text([re.compile(f"{re.escape(MARKUP)}.*JobHeld")])
        page.get_by_label("Search jobs").fill("talker")
        page.get_by_role("link", name="talker").click()
        expect(page.get_by_role("log")).to_have_text(MARKUP)
        h.run("exec", "talker", "--", "touch", "/tmp/go")
        expect(page.get_by_role("log")).to_have_text(f"{MARKUP}\nlater")
        expect(page.get_by_role("dialog")).to_contain_text("The log has ended.")

        h.slurm(f"scontrol update nodename={idle} state=drain reason='{MARKUP}'")
        page.goto(page.url.replace("jobs/default%2Ftalker", f"pool/{idle}"))
        expect(page.get_by_role("dialog")).to_contain_text(f"Drained in Slurm: {MARKUP}")
        expect(page.locator("b, main img")).to_have_count(0)
    finally:
        h.patch("slurmbridge", "hpc", {"spec": {"mirror": None}})
        h.slurm(f"scancel {held.id}; scontrol update nodename={idle} state=resume || true")


def test_a_lease_is_requested_renewed_and_released(page, lent_host, tmp_path):
    commands.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "id")
    go(page, "Sites")
    expect(page.get_by_role("main")).to_contain_text(re.compile("Lent to team-b.*0 of 1"))
    go(page, "Leases")
    press(page, "Request a lease…")
    page.get_by_label("Name", exact=True).fill("box")
    page.get_by_label("Kind").select_option("Host")
    page.get_by_label("User").fill("ann")
    page.get_by_label("Public key").fill((tmp_path / "id").read_text())
    press(page, "Request")
    expect(page.get_by_role("alert")).to_contain_text("private key")
    page.get_by_label("Public key").fill((tmp_path / "id.pub").read_text())
    press(page, "Request")
    expect(page.get_by_role("main")).to_contain_text("ssh lease-ann@", **SLOW)

    def until():
        return clock.parse_time(h.get("hostlease", "box", IN_TEAM)["status"]["until"])

    first = until()
    press(page, "Renew box")
    too_late = datetime.datetime.fromtimestamp(first + 30 * 86400, datetime.UTC)
    page.get_by_label("Until").fill(f"{too_late:%Y-%m-%dT%H:%M}")
    press(page, "Renew")
    expect(page.get_by_role("alert")).to_contain_text("The lease still ends at")
    press(page, "Cancel")
    press(page, "Renew box")
    press(page, "Renew")
    expect(page.get_by_role("main")).to_contain_text("in 32 h")
    assert until() == first + 86400
    go(page, "Sites")
    expect(page.get_by_role("main")).to_contain_text(re.compile("Lent to team-b.*1 of 1"))
    go(page, "Leases")
    press(page, "Release box")
    press(page, "Release")
    expect(page.get_by_role("main")).to_contain_text("Nothing is lent.", **SLOW)


def create(page, name, labels):
    go(page, "Clusters")
    press(page, "New cluster…")
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Host labels").fill(labels)
    page.get_by_label("Account for pods").fill("lab1")
    press(page, "Show the manifests")
    return list(yaml.safe_load_all(page.get_by_label("Manifests").inner_text()))


def remove(name):
    h.run("delete", "cluster", name, "--ignore-not-found", "--timeout=120s")
    # A Cluster that is deleted at once does not yet own its parts.
    parts = "machinedeployment,slurmcontrolplane,sluicecluster"
    kinds = f"{parts},sluicemachinetemplate,slurmconfigtemplate"
    h.run("delete", kinds, name, f"{name}-compute", "--ignore-not-found", "--timeout=120s")


def test_a_cluster_is_made_from_the_manifests_that_were_shown(page):
    create(page, "hpc", "")
    expect(page.get_by_role("alert")).to_contain_text("already exists")
    expect(page.get_by_role("button", name="Create")).to_be_disabled()
    press(page, "Cancel")
    shown = create(page, "no", "rack=007")
    assert not h.exists("sluicecluster", "no")
    try:
        press(page, "Create")
        expect(page.get_by_role("main")).to_contain_text("no-compute")
        made = [h.get(body["kind"].lower(), body["metadata"]["name"]) for body in shown]
        assert made[2]["spec"]["template"]["spec"]["hostSelector"]["matchLabels"] == {"rack": "007"}
        assert made[3]["spec"]["pods"]["accounts"] == shown[3]["spec"]["pods"]["accounts"]
    finally:
        remove("no")


@pytest.mark.slow
def test_a_cluster_from_the_form_runs_a_job(page):
    create(page, "second", "")
    try:
        press(page, "Create")
        expect(page.locator(".card", has_text="second")).to_contain_text("1 of 1 ready", **SLOW)
        ran = h.sluice("ssh", "second", "--user=lab1", "--", "srun", "-D/", "hostname", "-s")
        assert ran.stdout.split() == h.hosts_in("second-compute")
    finally:
        remove("second")


@pytest.fixture
def viewer():
    """The token of somebody who may look at the pool's namespace, and at nothing else."""
    h.run("create", "serviceaccount", "viewer")
    role = ["--clusterrole=sluice-viewer", "--serviceaccount=default:viewer"]
    h.run("create", "rolebinding", "viewer", *role)
    yield h.run("create", "token", "viewer").strip()
    h.run("delete", "serviceaccount,rolebinding", "viewer")


def test_a_read_only_identity_can_write_nothing_and_read_no_other_log(browser, viewer):
    h.apply(h.shell("ours", "echo open"), h.shell("theirs", "echo secret", namespace="team-b"))
    key = "ssh-ed25519 " + base64.b64encode(b"\0\0\0\vssh-ed25519\0\0\0 " + bytes(32)).decode()
    lease = {"type": "Host", "user": "ann", "until": "2100-01-01T00:00:00Z"}
    h.apply(h.thing("HostLease", "held", "sluice.dev/v1alpha1", spec=lease | {"sshKeys": [key]}))
    host, moving = h.hosts_in("hpc-compute")[0], h.free_hosts()[0]
    # A paused Host keeps its request, so there is a move to cancel.
    h.run("annotate", "host", moving, f"{names.PAUSED_ANNOTATION}=")
    h.until_condition("host", moving, "Paused", status="True")
    h.patch("host", moving, {"spec": {"move": {"id": "00000001", "to": "cloud-workers"}}})
    cluster = {"name": "new", "workers": 1, "sharedFolder": "/shared", "account": "lab1"}
    seen = h.get("machinedeployment", "hpc-compute")["spec"]["replicas"]
    claim = h.get("host", host)["spec"]["claim"]["id"]
    writes = {
        "POST /hosts/{name}/move": (host, {"to": "cloud-workers", "claim": claim}),
        "DELETE /hosts/{name}/move": (moving, None),
        "PUT /hosts/{name}/fixed": (host, {"fixed": True}),
        "POST /clusters": ("", cluster),
        "PUT /groups/{name}/replicas": ("hpc-compute", {"replicas": 0, "seen": seen}),
        "PUT /bridges/{name}/mirror": ("hpc", {"namespace": "default"}),
        "POST /leases/{namespace}": ("", lease | {"name": "new", "keys": key}),
        "PUT /leases/{namespace}/{name}/until": ("held", {"until": "2101-01-01T00:00:00Z"}),
        "POST /leases/{namespace}/{name}/wake": ("held", None),
        "DELETE /leases/{namespace}/{name}": ("held", None),
    }
    assert writes.keys() == server.WRITES.keys()
    script = """async ([method, path, body]) => {
        const headers = {Authorization: `Bearer ${sessionStorage["sluice-secret"]}`};
        const answer = await fetch(`api/v1${path}`, {method, headers, body});
        return [answer.status, await answer.text()];
    }"""
    try:
        # The dashboard is given the admin's kubeconfig, and must use none of its rights.
        with (
            browsing.dashboard(layout.KUBECONFIG, "--bearer") as served,
            browsing.tab(browser) as page,
        ):
            page.goto(served.url)
            browsing.sign_in(page, viewer[:-4])
            expect(page.get_by_role("alert")).to_contain_text("does not accept that token")
            browsing.sign_in(page, viewer)
            tile(page, host).click()
            expect(page.get_by_role("button", name="Move…")).to_be_disabled()
            press(page, "Close")
            for view, name in (("Clusters", "Scale hpc-compute"), ("Leases", "Release held")):
                go(page, view)
                expect(page.get_by_role("button", name=name)).to_be_disabled()
            for line, (name, body) in writes.items():
                method, path = line.format(name=name, namespace="default").split()
                status, text = page.evaluate(script, [method, path, body and json.dumps(body)])
                assert (status, "serviceaccount:default:viewer" in text) == (403, True), line

            h.until_phase("theirs", "Succeeded", namespace="team-b")
            go(page, "Jobs")
            page.get_by_label("Another namespace").fill("team-b")
            press(page, "Look there")
            page.get_by_role("link", name="ours").click()
            expect(page.get_by_role("log")).to_have_text("open")
            expect(page.get_by_role("main")).not_to_contain_text("theirs")
            theirs = "/logs?namespace=team-b&pod=theirs&container=main"
            for path in (theirs, f"{theirs}&cluster=cloud"):
                assert page.evaluate(script, ["GET", path, None])[0] == 403
    finally:
        h.patch("host", moving, {"spec": {"move": None}})
        h.run("annotate", "host", moving, f"{names.PAUSED_ANNOTATION}-")
        h.run("delete", "hostlease", "held")


def test_a_link_works_once_and_no_other_site_gets_in(browser, own, page):
    used = re.findall(r"http\S+", own.output)[-2]
    secret = page.evaluate("localStorage['sluice-secret']")
    with browsing.tab(browser) as other:
        other.goto(used)
        expect(other.get_by_role("alert")).to_contain_text("That link has been used.")
    with browser.new_context() as context:
        elsewhere = context.new_page()
        assert elsewhere.goto(f"http://{browsing.REBOUND}:{own.port}/api/v1/session").status == 421
        elsewhere.route("**/trap", lambda route: route.fulfill(content_type="text/html", body=""))
        elsewhere.goto(f"http://127.0.0.1:{own.port + 1}/trap")
        attempt = """([url, secret]) => fetch(url, {headers: {Authorization: `Bearer ${secret}`}})
            .then(() => "answered", () => "refused")"""
        rights = f"{own.url}api/v1/rights"
        assert elsewhere.evaluate(attempt, [rights, secret]) == "refused"
        assert page.evaluate(attempt, [rights, secret]) == "answered"


def test_a_lost_connection_shows_as_stale_and_keeps_the_pool(own, page):
    expect(page.locator(".tile")).to_have_count(layout.DEFAULT_HOSTS)
    own.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_contain_text("This is the last state seen.")
        expect(page.locator(".tile")).to_have_count(layout.DEFAULT_HOSTS)
        tile(page, "host-0").click()
        expect(page.get_by_role("dialog")).to_contain_text("This is the last state seen.")
        press(page, "Close")
    finally:
        own.process.send_signal(signal.SIGCONT)
    expect(page.get_by_role("banner")).to_contain_text("Live")


@pytest.mark.slow
def test_in_a_pod_it_has_no_identity_and_serves_a_token_over_tls(browser, viewer):
    in_cluster.push_image(release.version())
    clusterctl.write_repository()
    manifests = f"--kustomize={clusterctl.FOLDER}/dashboard"
    with contextlib.ExitStack() as stack:
        h.run("apply", manifests)
        stack.callback(h.run, "delete", manifests)
        h.until("the pod", lambda: in_cluster.pod("dashboard"), 240)
        assert (
            in_cluster.inside("dashboard", "ls", "/run/secrets/kubernetes.io/serviceaccount")
            == "ca.crt"
        )
        port = support.free_port()
        forward = ["port-forward", in_cluster.SYSTEM, "service/sluice-dashboard", f"{port}:443"]
        forwarding = stack.enter_context(
            subprocess.Popen(kubectl.command(*forward), stdout=subprocess.PIPE)
        )
        stack.callback(forwarding.terminate)
        forwarding.stdout.readline()
        page = stack.enter_context(browsing.tab(browser, ignore_https_errors=True))
        page.goto(f"https://127.0.0.1:{port}/")
        browsing.sign_in(page, viewer)
        expect(page.locator(".tile")).to_have_count(layout.DEFAULT_HOSTS)
        go(page, "Simulate")
        press(page, "Compare")
        expect(page.get_by_role("rowheader", name="Mean wait")).to_be_visible(timeout=200_000)


def test_every_view_fits_a_phone(page):
    page.set_viewport_size(browsing.PHONE)
    for view in ("Pool", "Jobs", "Clusters", "Leases", "Sites", "Simulate"):
        go(page, view)
        expect(page.get_by_role("heading", level=1)).to_have_text(view)
        expect(page.locator(".working")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == browsing.PHONE["width"]
