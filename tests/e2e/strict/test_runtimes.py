"""Pods under a setuid Apptainer from a module, on nodes that have no user namespaces."""

import subprocess

import pytest

from sluice.lab import kubectl, layout
from tests.e2e import differential, indexed
from tests.e2e import harness as h
from tests.e2e.strict import centre

USER = "runAsUser"
REFUSED = {
    "capabilities": "capabilities.add[SYS_PTRACE]",
    "config-map-volumes": USER,
    "containers-share-localhost-and-port-80": "containerPort 80",
    "empty-dir-modes-for-root-and-others": USER,
    "fs-group-opens-volumes-to-the-group": "fsGroup",
    "image-user": USER,
    "projected-config-map-volumes": USER,
    "projected-secret-volumes": USER,
    "restricted-pod-gains-no-privileges": USER,
    "root-reads-all-chowns-and-drops-to-a-user": USER,
    "run-as-non-root": USER,
    "run-as-user-and-group": "runAsGroup",
    "safe-sysctls": "sysctls[kernel.shm_rmid_forced]",
    "secret-volumes": USER,
    "share-process-namespace": "shareProcessNamespace",
    "shared-processes-share-the-network-too": "shareProcessNamespace",
    "supplemental-groups-add-to-the-images": "supplementalGroups",
    "what-lacks-a-capability-is-denied": USER,
}
QUICK = (
    *("commands-that-cannot-start", "image-env-is-text-and-can-be-overridden", "read-only-root"),
    *("dev-shm-is-shared-unless-replaced", "termination-message", "run-as-user-and-group"),
    *("root-shows-the-image-and-not-the-host", "process-one-ignores-its-own-signals"),
)


@pytest.fixture(scope="module")
def outcomes(request, attached):
    with differential.running(request, attached) as futures:
        yield futures


@pytest.mark.parametrize(
    "case",
    [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in differential.load()],
)
def test_a_pod_runs_as_on_a_kubelet_or_is_refused_by_name(case, outcomes):
    if case in REFUSED:
        assert REFUSED[case] in outcomes[case].result()["refusal"]
    else:
        differential.check(case, outcomes)


def test_exec_and_logs_reach_a_container_that_the_runner_cannot_join(attached):
    # As process 1, it waits for all its children, and Sluice's helper must not be one of them.
    script = "import os, signal\ntry: os.wait()\nexcept OSError: print('alone', flush=True)\n"
    command = ("python3", "-c", f"{script}signal.pause()")
    spec = attached | {"terminationGracePeriodSeconds": 0}
    h.apply(h.pod("walled", *command, image="lab.test/python:3", spec=spec))
    h.until_phase("walled", "Running")
    assert h.until("its log", lambda: h.run("logs", "walled")) == "alone\n"
    assert "no user namespaces" in h.until(
        "the event", lambda: " ".join(h.event_messages("walled", "LimitedRuntime"))
    )

    def run(*words, stdin=None):
        argv = [kubectl.PROGRAM, f"--kubeconfig={layout.KUBECONFIG}", "exec", "walled", *words]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout

    view = "cat /proc/1/comm; hostname; cat >/kept; test -e /users || test -e /scratch || exit 7"
    assert run("-i", "--", "sh", "-c", view, stdin="text") == (7, "python3\nwalled\n")
    assert run("--", "cat", "/kept") == (0, "text")
    assert run("--", "absent")[0] != 0
    api = "import socket; socket.create_connection(('kubernetes.default', 443), 30); print('there')"
    assert run("--", "python3", "-c", api) == (0, "there\n")
    h.run("delete", "pod", "walled")
    left = "find /tmp -path '*/run-*/root/kept' 2>&- || true"
    h.until("its copy to go", lambda: not any(centre.on(node, left) for node in centre.NODES))


def test_a_gang_spans_both_nodes(attached):
    script = """
    if [ $RANK = 0 ]; then nc -l -p $MASTER_PORT
    else until echo "$RANK of $WORLD_SIZE" | nc $MASTER_ADDR $MASTER_PORT 2>&-; do sleep .1; done
    fi"""
    h.apply(indexed.job("pair", 2, script, indexed.GANG, spec=attached))
    pods = indexed.pods_of("pair", 2, "Succeeded")
    assert indexed.log(pods[0]) == "1 of 2"
    assert len({h.job_of(pod) for pod in pods}) == 1
    assert centre.slurm(f"squeue -h -t all -o %D -j {h.job_of(pods[0])}") == "2"
    h.run("delete", "job", "pair")


@pytest.mark.slow
def test_a_container_does_not_outlive_its_runner(attached):
    h.apply(h.pod("orphan", "sleep", "9876", spec=attached))
    job = h.job_of(h.until_phase("orphan", "Running"))
    node = centre.slurm(f"squeue -h -o %N -j {job}")
    step = centre.on(node, f"pgrep -f '^slurmstepd: .{job}.batch'", "root")
    runner = centre.on(node, f"pgrep -P {step}", "root")
    # Slurm's own clean-up is held back, as at some sites it would miss the container.
    centre.on(node, f"kill -STOP {step}; kill -KILL {runner}", "root")
    try:
        h.until("it to end", lambda: not centre.on(node, "pgrep -f 'sleep 987[6]' || true"), 20)
    finally:
        centre.on(node, f"kill -CONT {step}", "root")
    h.run("delete", "pod", "orphan")
