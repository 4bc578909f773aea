"""Each part is killed while pods stand at every step of submitting, running and deleting."""

import collections
import contextlib
import shutil

import pytest

from sluice.core.errors import SluiceError
from sluice.lab import layout, services
from tests.e2e import api
from tests.e2e import harness as h

GATES = layout.SHARED / "gates"
# Stands before sbatch and scancel on the bridge's PATH, and waits at a gate that names the pod.
WRAPPER = r"""#!/bin/sh
for word; do
  case $word in --comment=*) key=${word##*/};; --name=pod-*) key=${word#*pod-};; esac
done
gate() {
  [ -e /shared/gates/$key.$1 ] || return 0
  touch /shared/gates/$key.reached
  while [ -e /shared/gates/$key.$1 ]; do sleep 0.1; done
}
gate before-${0##*/}
/etc/sluice/slurm/prefix/bin/${0##*/} "$@"; status=$?
gate after-${0##*/}
exit $status
"""
# Notes each run, and ends when the test says, with a code that nothing would guess.
WORK = """
echo run >> /g/$HOSTNAME.runs
trap 'touch /g/$HOSTNAME.reached; until [ -e /g/go ]; do sleep .1; done; exit' TERM
until [ -e /g/go -a ! -e /g/$HOSTNAME.stay ]; do sleep .1; done
exit 42
"""
FINISHING = ("unseen", "before-sbatch", "after-sbatch", "queued", "running")
DELETED = ("before-scancel", "after-scancel", "stopping", "deleted-unseen")
UNITS = {"bridge": "sluice-bridge", "slurmctld": "slurmctld"}


@pytest.fixture(scope="module", autouse=True)
def wrappers(demo_clusters):
    (layout.SHARED / "wrapper").write_text(WRAPPER)
    h.slurm("for name in sbatch scancel; do install wrapper /usr/local/bin/$name; done")
    yield
    h.slurm("rm /usr/local/bin/sbatch /usr/local/bin/scancel")


@pytest.fixture(autouse=True)
def gates():
    GATES.mkdir()
    GATES.chmod(0o777)
    yield
    shutil.rmtree(GATES)


def create(name, **fields):
    spec = {"volumes": [{"name": "g", "hostPath": {"path": "/shared/gates"}}]}
    mounts = [{"name": "g", "mountPath": "/g"}]
    return api.create("default", h.shell(name, WORK, volumeMounts=mounts, spec=spec, **fields))


def reached(key):
    h.until(f"{key} to reach its gate", (GATES / f"{key}.reached").exists)


def runs(name):
    return len((GATES / f"{name}.runs").read_text().split())


def phase(name, *phases):
    def probe():
        body = api.pod("default", name)
        return body["status"]["phase"] in phases and body

    return h.until(f"pod {name} to be {' or '.join(phases)}", probe)


def exit_code(name):
    return h.container_state(phase(name, "Succeeded", "Failed"))["terminated"]["exitCode"]


def jobs():
    """The states of the jobs that Slurm lists, by their pod's uid."""
    found = collections.defaultdict(list)
    for line in h.slurm("squeue -h -t all -o '%j %T'").splitlines():
        name, state = line.rsplit(maxsplit=1)
        found[name.removeprefix("pod-")].append(state)
    return found


def saved_jobs():
    folder = h.slurm("scontrol show config | awk '/^StateSaveLocation/ {print $3}'")
    return layout.SHARED / folder.removeprefix("/shared/") / "job_state"


def await_saved(pods):
    """Else the crash itself destroys jobs, whose pods then have no exit code to compare."""
    file, uids = saved_jobs(), [body["metadata"]["uid"].encode() for body in pods]

    def probe():
        with contextlib.suppress(FileNotFoundError):
            state = file.read_bytes()
            return all(uid in state for uid in uids)

    h.until("slurmctld to save the jobs", probe)


@contextlib.contextmanager
def killed(part):
    if part in UNITS:
        with h.unit_killed(h.controller(), UNITS[part]):
            yield
    else:
        services.kill(part)
        try:
            yield
        finally:
            services.resume(part)


@pytest.mark.parametrize("part", ["vkubelet", "bridge", "kube-apiserver", "slurmctld"])
def test_each_pod_gets_one_job_and_its_true_outcome(part):
    name = {step: f"{part}-{step}" for step in (*FINISHING, *DELETED)}
    for step in DELETED:
        (GATES / f"{name[step]}.stay").touch()
    # With a CPU taken on each node, a pod that wants all eight must queue.
    blocker = h.Gate("-N2").wait("RUNNING")
    pods = {step: create(name[step]) for step in (*DELETED, "running")}
    uid = {step: body["metadata"]["uid"] for step, body in pods.items()}
    for step in pods:
        phase(name[step], "Running")
    pods["queued"] = create(name["queued"], resources={"requests": {"cpu": "8"}})
    h.until("its reason", lambda: api.pod("default", name["queued"])["status"]["message"])
    for step in ("before-sbatch", "after-sbatch"):
        (GATES / f"{name[step]}.{step}").touch()
        pods[step] = create(name[step])
        reached(name[step])
    for step in ("before-scancel", "after-scancel"):
        (GATES / f"{uid[step]}.{step}").touch()
        api.delete_pod("default", name[step], 60)
        reached(uid[step])
    api.delete_pod("default", name["stopping"], 60)
    reached(name["stopping"])

    def behind_its_back():
        pods["unseen"] = create(name["unseen"])
        api.delete_pod("default", name["deleted-unseen"], 0)

    if part == "kube-apiserver":
        behind_its_back()
    if part == "slurmctld":
        await_saved(body for step, body in pods.items() if step != "before-sbatch")
    with killed(part):
        if part != "kube-apiserver":
            behind_its_back()
        for gate in (*GATES.glob("*.before-*"), *GATES.glob("*.after-*")):
            gate.unlink()
        (GATES / "go").touch()
        blocker.open()
        journal = h.spool_of(pods["running"]) / "journal.jsonl"
        h.until("a pod to end in the outage", lambda: '"outcome": "Failed"' in journal.read_text())

    assert {step: exit_code(name[step]) for step in FINISHING} == dict.fromkeys(FINISHING, 42)
    for step in DELETED:
        h.until(f"the spool of {step} to go", lambda: not h.spool_of(pods[step]).exists())  # noqa: B023
        with pytest.raises(SluiceError, match="404"):
            api.pod("default", name[step])
    assert {step: runs(name[step]) for step in pods} == dict.fromkeys(pods, 1)
    listed = h.until("every job to end", lambda: ended(jobs(), pods))
    assert {step: len(states) for step, states in listed.items()} == dict.fromkeys(pods, 1)


def ended(listed, pods):
    own = {step: listed[body["metadata"]["uid"]] for step, body in pods.items()}
    over = all(set(states) <= {"FAILED", "CANCELLED", "COMPLETED"} for states in own.values())
    return over and own


def test_outcomes_outlast_squeue_and_a_name_can_be_used_again():
    assert h.plane(settings={"MinJobAge": 2})["status"] == "True"
    try:
        for name in ("aged-cancelled", "twice"):
            (GATES / f"{name}.stay").touch()
        pods = [create(name) for name in ("aged", "aged-cancelled", "twice")]
        aged, cancelled, first = (phase(body["metadata"]["name"], "Running") for body in pods)
        with killed("vkubelet"), killed("bridge"):
            api.delete_pod("default", "twice", 0)
            second = create("twice")
            (GATES / "go").touch()
            h.slurm(f"scancel {h.job_of(cancelled)}")
            old = {body["metadata"]["uid"] for body in (aged, cancelled)}
            h.until("the jobs to age out", lambda: not old & jobs().keys())
        assert exit_code("aged") == 42
        assert phase("aged-cancelled", "Failed")["status"]["reason"] == "Cancelled"
        assert h.job_of(phase("twice", "Running")) != h.job_of(first)
        h.until("the first pod's spool to go", lambda: not h.spool_of(first).exists())
        assert jobs()[second["metadata"]["uid"]] == ["RUNNING"]
        assert [runs(name) for name in ("aged", "aged-cancelled", "twice")] == [1, 1, 2]
        (GATES / "twice.stay").unlink()
        assert exit_code("twice") == 42
    finally:
        h.plane(settings={"MinJobAge": None})


@pytest.mark.slow
@pytest.mark.promise
def test_a_pod_gets_one_job_behind_an_squeue_that_does_not_list_it():
    (layout.SHARED / "stale-squeue").write_text("#!/bin/sh\n")
    h.slurm("install stale-squeue /usr/local/bin/squeue")
    try:
        manifest = h.pod("unlisted", "true")
        manifest["metadata"]["annotations"] = {"slurm.sluice.dev/hold": "true"}
        uid = api.create("default", manifest)["metadata"]["uid"]
        job = h.until("its job", lambda: h.job_of(api.pod("default", "unlisted")))
        h.slurm(f"scancel {job}")
        assert phase("unlisted", "Failed")["status"]["reason"] == "Cancelled"
    finally:
        h.slurm("rm /usr/local/bin/squeue")
    assert jobs()[uid] == ["CANCELLED"]


def test_a_job_that_starts_on_a_full_spool_waits_for_room():
    usual = h.get("slurmcontrolplane", "hpc")["spec"]["pods"]["spoolDir"]
    h.pod_policy(spoolDir="/shared/small/spool")
    try:
        manifest = h.shell("cramped", "echo roomy")
        manifest["metadata"]["annotations"] = {"slurm.sluice.dev/hold": "true"}
        uid = api.create("default", manifest)["metadata"]["uid"]
        job = h.until("its job", lambda: h.job_of(api.pod("default", "cramped")))
        with h.small_disk_full():
            h.slurm(f"scontrol release {job}")
            h.until("its runner", (layout.SMALL_DISK / f"spool/lab1/pods/{uid}/started").exists)
            assert h.job_state(job) == "RUNNING"
        assert exit_code("cramped") == 0 and api.log("default", "cramped") == b"roomy\n"
        h.delete("pod", "--field-selector=metadata.name=cramped")
    finally:
        h.pod_policy(spoolDir=usual)


def test_deleting_a_control_planes_bridge_by_mistake_harms_no_pod():
    h.apply(h.idle("steady"))
    job, old = h.job_of(h.until_phase("steady", "Running")), h.get("slurmbridge", "hpc")
    h.run("delete", "slurmbridge", "hpc", "--wait=false")
    h.until_condition("slurmbridge", "hpc", reason="InUse")
    assert h.output_of(h.pod("late", *h.HOST_UID)) == "2001\n"
    assert h.job_state(job) == "RUNNING"
    h.delete("pods", "--all-namespaces", "--field-selector=spec.nodeName=hpc-partition-batch")
    uid = old["metadata"]["uid"]
    h.until("a new bridge", lambda: h.get("slurmbridge", "hpc")["metadata"]["uid"] != uid)
    assert h.output_of(h.pod("afresh", *h.HOST_UID)) == "2001\n"
