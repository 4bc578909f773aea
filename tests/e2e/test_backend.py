"""Each back end, on whichever Slurm release the lab has."""

import base64
import json
import os
import pathlib
import shutil

import pytest

from sluice.lab import layout, services
from tests import conformance
from tests.e2e import harness as h

PORT, SOCKET = "127.0.0.1:6820", "/run/slurmrestd/socket"
KEY = "/etc/slurm/jwt.key"
# How each of Slurm's tokens starts. Those of Kubernetes name another algorithm.
TOKEN = base64.b64encode(b'{"alg":"HS256",').decode()
NEEDED = {"AuthAltTypes": "auth/jwt", "AuthAltParameters": f"jwt_key={KEY}", **conformance.SETTINGS}


def scenario(*arguments):
    shutil.copy(pathlib.Path(__file__).with_name("backend_scenario.py"), layout.SHARED)
    (layout.SHARED / "backend_cases.json").write_text(json.dumps(conformance.CASES))
    return json.loads(h.slurm(f"python3 -I backend_scenario.py {' '.join(arguments)}", timeout=300))


def compared_with_sbatch(*arguments):
    h.slurm(conformance.SET_UP)
    try:
        return scenario(*arguments)
    finally:
        h.slurm(conformance.TEAR_DOWN)


def test_the_commands_conform():
    result = scenario("Commands")
    conformance.check(result, "Commands")
    if os.environ.get("SLUICE_RECORD"):
        release = result["seen"]["version"].rpartition(".")[0]
        del result["seen"]["views"], result["seen"]["arrays"]
        text = json.dumps(result, indent=1)
        (conformance.RECORDINGS / f"slurm-{release}.json").write_text(f"{text}\n")
    assert h.get("slurmbridge", "hpc")["status"]["backend"] in ("Commands", "Pyslurm")


@pytest.fixture(scope="module")
def slurmrestd(demo_clusters):
    if h.slurm("scontrol --version").split()[-1] < "24.05":
        pytest.skip("Only the commands serve a Slurm older than 24.05")
    h.slurm(f"head -c32 /dev/urandom | install -o slurm -m 400 /dev/stdin {KEY}")
    assert h.plane(settings=NEEDED)["status"] == "True"
    h.slurm(
        f"""systemd-run -q --collect --unit=rest --uid=admin -p RuntimeDirectory=slurmrestd \
          -E SLURM_JWT=daemon -E SLURMRESTD_SECURITY=disable_unshare_sysv,disable_unshare_files \
          slurmrestd -a rest_auth/jwt -s slurmctld {PORT} unix:{SOCKET}"""
    )
    h.until("slurmrestd to listen", lambda: h.slurm(f"chmod -v 666 {SOCKET} 2>/dev/null || true"))
    yield
    h.slurm("systemctl stop rest")
    assert h.plane(settings=dict.fromkeys(NEEDED))["status"] == "True"
    h.slurm(f"rm {KEY}")


@pytest.fixture
def attach(slurmrestd):
    def run(*flags):
        login = f"lab2@{h.controller()}"
        return h.sluice("attach", login, "--name=direct", "--wait=0", *flags).stdout

    yield run
    h.run("delete", "pod", "direct", "held", "--ignore-not-found", "--timeout=60s")
    h.run("delete", "slurmbridge", "direct", "--ignore-not-found", "--timeout=90s")


def run_pods():
    """One that runs and is told to stop, and one that is deleted while it waits."""
    spec = {"runtimeClassName": "slurm", "nodeSelector": {"sluice.dev/bridge": "direct"}}
    script = "trap 'exit 0' TERM; awk '{print $2}' /proc/self/uid_map; while :; do sleep .1; done"
    held = h.pod("held", "true", spec=spec)
    held["metadata"]["annotations"] = {"slurm.sluice.dev/hold": "true"}
    h.apply(h.shell("direct", script, spec=spec), held)
    jobs = [h.job_of(h.until_phase("direct", "Running"))]
    jobs.append(h.until("the other's job", lambda: h.job_of(h.get("pod", "held"))))
    assert h.until("its log", lambda: h.run("logs", "direct")) == "2002\n"
    seen = h.slurm(f"ps -eo args; scontrol show job {jobs[0]}; grep -rah '' ~lab2/.sluice/pods")
    seen += h.on(h.slurm(f"squeue -hj {jobs[0]} -o %N"), "ps eww -u lab2")
    assert "SLURM_JOB_ID" in seen
    assert TOKEN not in seen + services.log_file("vkubelet").read_text()
    h.run("delete", "pod", "direct", "held", "--timeout=60s")
    assert [h.job_state(job) for job in jobs] == ["CANCELLED", "CANCELLED"]


def test_pods_run_through_slurmrestd(attach):
    assert "back end is Rest (slurmrestd v0.0." in attach(f"--rest-url=unix:{SOCKET}")
    run_pods()
    log = h.slurm("journalctl --sync; journalctl -u rest -o cat")
    assert "/job/submit" in log and "DELETE" in log and TOKEN in h.slurm("scontrol token")


def test_slurmrestd_conforms(slurmrestd):
    conformance.check(compared_with_sbatch("Rest", f"http://{PORT}"), "Rest")


@pytest.fixture(scope="module")
def pyslurm(slurmrestd):
    if not h.slurm("python3 -c 'import pyslurm; print(1)' 2>/dev/null || true"):
        pytest.skip(
            "The controller has no pyslurm, as PyPI's does not match its Slurm. "
            "docs/development.md says how to test with a build that does."
        )


def test_pods_run_through_pyslurm(pyslurm, attach):
    assert "back end is Pyslurm" in attach()
    run_pods()


def test_pyslurm_conforms(pyslurm):
    conformance.check(compared_with_sbatch("Auto"), "Pyslurm")
