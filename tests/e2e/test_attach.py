"""An ordinary account attaches the lab's Slurm by SSH, as if Sluice had not built it."""

import functools
import time

import pytest

from sluice.core.errors import SluiceError
from sluice.lab import commands, layout, services
from tests.e2e import differential
from tests.e2e import harness as h
from vkubelet.attaching.destinations import Destination

CUT_SECONDS = 60
KEY = layout.STATE / "ssh-key-lab2"


def on(bridge):
    return {"runtimeClassName": "slurm", "nodeSelector": {"sluice.dev/bridge": bridge}}


def address_of(host):
    return layout.host_address(int(host.removeprefix("host-")))


def ready(bridge, status="True"):
    return h.until_condition("slurmbridge", bridge, status=status)


@pytest.fixture(scope="module")
def site(demo_clusters, tmp_path_factory):
    """Through a jump host, by an ssh config with an Include, as saved on Windows."""
    login, jump = h.controller(), h.hosts_in("hpc-compute")[0]
    folder = tmp_path_factory.mktemp("ssh")
    (folder / "more").write_text(f"Host gate\r\n  hostname {address_of(jump)}\r\n")
    lines = [f"Include {folder}/more", "", "Host login", f" HostName {address_of(login)}"]
    lines += [" ProxyJump gate", "Host *", " User lab2", f" IdentityFile {KEY}"]
    (folder / "config").write_text("\r\n".join([*lines, f" UserKnownHostsFile {folder}/known", ""]))
    # Many sites greet each login.
    h.slurm(
        "echo 'echo Welcome; echo {to the cluster} >&2; read -r answer' > ~/.bash_profile", "lab2"
    )
    said = h.sluice(
        "attach",
        "login",
        "-F",
        folder / "config",
        "--name=site",
        "--for=*",
        "--image=lab.test/busybox:1",
    ).stdout
    yield {"login": login, "jump": jump, "said": said, "folder": folder}
    h.delete("pods", "--selector=test=e2e")
    h.run("delete", "slurmbridge", "site", "--timeout=90s")
    h.until("the bridge to end", lambda: not h.slurm("pgrep -u lab2 -f sys.stdin || true"))
    h.slurm("rm ~/.bash_profile", "lab2")
    assert not h.items("nodes", "-l", "sluice.dev/bridge=site")


def test_attaching_checks_the_site_and_needs_no_port_or_root(site):
    for finding in ("Slurm 24.11", "no accounting", "log     Hello", "bridge: site"):
        assert finding in site["said"]
    body = h.get("slurmbridge", "site")
    assert [hop["user"] for hop in body["spec"]["ssh"]["hops"]] == ["lab2", "lab2"]
    assert not body["metadata"].get("ownerReferences")
    nodes = h.items("nodes", "--selector=sluice.dev/bridge=site")
    assert {node["metadata"]["labels"]["sluice.dev/virtual-node"] for node in nodes} == {
        "partition"
    }
    assert h.output_of(h.pod("attached", *h.HOST_UID, spec=on("site"))) == "2002\n"
    # Column 8 is the owner.
    assert h.slurm("cd /proc/net; cat tcp tcp6 udp udp6 | awk '$8 == 2002 && $4 ~ /0A|07/'") == ""


def test_a_pod_that_selects_no_cluster_stays_on_the_first(site):
    h.apply(*(h.pod(f"usual-{n}", "true") for n in range(6)))
    nodes = {h.until_phase(f"usual-{n}", "Succeeded")["spec"]["nodeName"] for n in range(6)}
    assert nodes == {"hpc-partition-batch"}


@pytest.fixture(scope="module")
def cut(site):
    """Drops every packet between the jump host and the login node's SSH port."""
    script = "echo before; until [ -e /g/reconnect ]; do sleep .2; done; echo during; exit 42"
    volumes = {"volumes": [{"name": "g", "hostPath": {"path": "/shared"}}]}
    h.patch("slurmbridge", "site", {"spec": {"pods": {"sharedPaths": [{"path": "/shared"}]}}})
    mounts = [{"name": "g", "mountPath": "/g"}]
    h.apply(h.shell("ends", script, volumeMounts=mounts, spec=on("site") | volumes))
    h.apply(h.idle("stays", spec=on("site")), h.idle("goes", spec=on("site")))
    pods = {name: h.until_phase(name, "Running") for name in ("ends", "stays", "goes")}
    jump, login = site["jump"], site["login"]

    def rules(verb):
        for host, peer, port in ((login, jump, "sport"), (jump, login, "dport")):
            inside = ("ip", "-netns", layout.host_namespace(int(host.removeprefix("host-"))))
            match = ("to", address_of(peer), "ipproto", "tcp", port, "22")
            commands.run(*inside, "rule", verb, *match, "blackhole")

    rules("add")
    began, mend = time.monotonic(), functools.cache(lambda: rules("delete"))
    (layout.SHARED / "reconnect").touch()
    h.run("delete", "pod", "goes", "--wait=false")
    h.apply(h.pod("arrives", "true", spec=on("site")))
    yield {"pods": pods, "began": began, "mend": mend}
    mend()
    (layout.SHARED / "reconnect").unlink()


# The next three use the minute of the cut.


def test_what_a_site_lacks_is_said_and_nothing_is_written(cut):
    before = len(h.items("slurmbridges"))
    worker = h.hosts_in("cloud-workers")[0]
    done = h.sluice("attach", f"lab1@{worker}", "--name=wrong", "--wait=0", check=False)
    assert done.returncode == 1 and "lacking slurmctld does not answer" in done.stdout
    for words, cause in (
        ([f"admin@{worker}", "-i", KEY, "--unattended"], "does not accept the key"),
        ([f"admin@{worker}", "--unattended"], "no key without a passphrase"),
        ([f"lab1@{worker}:1", "--unattended"], "Cannot reach"),
        (["--", "-oProxyCommand=id"], "not a destination"),
        ([f"lab1@{h.controller()}", "--wait=0"], "is not this account's"),
    ):
        assert cause in h.sluice("attach", *words, check=False).stderr
    assert len(h.items("slurmbridges")) == before


def test_a_host_key_must_match_known_hosts(cut, site):
    config = site["folder"] / "config"
    other = " ".join(KEY.with_suffix(".pub").read_text().split()[:2])
    (site["folder"] / "known").write_text(f"{address_of(site['jump'])} {other}\n")
    assert Destination("login", config).hops(with_certificates=False)[0].place.host_key == other
    assert "is known" in h.sluice("attach", "gate", "-F", config, "--check", check=False).stderr
    (site["folder"] / "more").write_text("Host gate\n ProxyJump login\n")
    with pytest.raises(SluiceError, match="loop in ProxyJump"):
        Destination("login", config).hops(with_certificates=False)


def test_a_second_site_is_attached_and_its_rate_limit_is_respected(cut, site):
    limited = "rl_enable,rl_refill_rate=4,rl_bucket_size=40,rl_log_freq=0"
    refusals = "journalctl -u slurmctld | grep -c 'rate limit exceeded' || true"
    assert h.plane(settings={"SlurmctldParameters": limited})["status"] == "True"
    try:
        said = h.sluice("attach", f"lab1@{site['login']}", "--name=polite", "--wait=0").stdout
        assert "at most 180 a minute" in said
        names = [f"polite-{n}" for n in range(70)]
        h.apply(*(h.pod(name, "true", spec=on("polite")) for name in names))
        for name in names:
            h.until_phase(name, "Succeeded")
        assert h.slurm(refusals) == "0"
        h.run("delete", "pod", "--wait=false", *names)
        h.run("delete", "slurmbridge", "polite", "--timeout=60s")
        h.until("its key to go", lambda: not h.exists("secret", "polite-ssh"))
        # The same limit does stop a client that pays it no heed.
        h.slurm("timeout 2 sh -c 'while :; do scontrol show partitions; done' || true", "lab1")
        assert h.slurm(refusals) != "0"
    finally:
        h.plane(settings={"SlurmctldParameters": None})


def test_cutting_ssh_for_a_minute_loses_nothing(cut):
    assert "Running jobs are not affected" in ready("site", "False")["message"]
    h.until("a minute to pass", lambda: time.monotonic() > cut["began"] + CUT_SECONDS)
    assert h.get("pod", "ends")["status"]["phase"] == "Running"
    cut["mend"]()
    ready("site")
    assert h.container_state(h.until_phase("ends", "Failed"))["terminated"]["exitCode"] == 42
    assert h.run("logs", "ends") == "before\nduring\n"
    assert len(h.jobs_named_for(h.until_phase("arrives", "Succeeded"))) == 1
    h.until("the deleted pod to go", lambda: not h.exists("pod", "goes"))
    assert h.job_state(h.job_of(cut["pods"]["goes"])) == "CANCELLED"
    assert h.get("pod", "stays")["status"] == cut["pods"]["stays"]["status"]
    assert h.run("exec", "stays", "--", *h.HOST_UID) == "2002\n"
    assert KEY.read_text().splitlines()[1] not in services.log_file("vkubelet").read_text()
    h.run("delete", "pod", "stays")


@pytest.fixture(scope="module")
def outcomes(request, site):
    with differential.running(request, on("site")) as futures:
        yield futures


@pytest.mark.parametrize("case", differential.load())
@pytest.mark.slow
def test_pods_run_there_as_on_a_kubelet(case, outcomes):
    differential.check(case, outcomes)
