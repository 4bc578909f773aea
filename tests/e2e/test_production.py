"""What an admin expects of a Slurm cluster."""

import json
import pathlib
import time

import pytest

from sluice.core import clock
from sluice.lab import layout, services
from tests.e2e import harness as h
from tests.e2e.pool import group

BATCH = {"name": "batch"}
HYBRID_CGROUPS = pathlib.Path("/sys/fs/cgroup/memory").is_dir()


def remove(*groups):
    h.run("delete", "machinedeployment", *groups, "--timeout=90s")


def test_partitions_prolog_and_epilog_change_in_place_under_a_job():
    machines, job = h.hosts_of("cluster.x-k8s.io/cluster-name=hpc"), h.Gate().wait("RUNNING")
    scripts = {name: f"echo {name} >>/shared/hooks.$SLURM_JOB_ID" for name in ("prolog", "epilog")}
    debug = {"name": "debug", "settings": {"MaxTime": 5}}
    assert h.plane(partitions=[BATCH, debug], **scripts)["status"] == "True"
    assert h.slurm("sinfo -h -p debug -o %l") == "5:00"
    # Slurm has set the nodes' weights back to 1, and they have been restored already.
    assert "1" not in h.slurm("sinfo -hN -o %w").split()

    body = h.finish(
        h.pod("in-debug", "true", spec={"nodeSelector": {"sluice.dev/partition": "debug"}})
    )
    assert h.slurm(f"squeue -h -t all -j {h.job_of(body)} -o %P") == "debug"
    hooks = layout.SHARED / f"hooks.{h.job_of(body)}"
    h.until("the epilog", lambda: hooks.read_text() == "prolog\nepilog\n")

    blocker = h.Gate("-p debug").wait("RUNNING")
    assert "while it has jobs" in h.plane(partitions=[BATCH], prolog=None, epilog=None)["message"]
    blocker.open()
    h.until_condition("slurmcontrolplane", "hpc", "Configured", status="True")
    assert h.job_state(job.id) == "RUNNING"
    assert h.hosts_of("cluster.x-k8s.io/cluster-name=hpc") == machines
    job.open()


def test_slurmctld_comes_back_from_a_crash_with_new_ids_and_an_admins_drain():
    node = h.hosts_in("hpc-compute")[0]
    h.slurm(f"scontrol update node={node} state=drain reason='Duplicate jobid'")
    machine = h.machine_on(node)
    # It also has Slurm save the drain.
    assert h.plane(settings={"MailDomain": "lab.test"})["status"] == "True"
    h.until_condition("machine", machine, "SlurmNodeFault", reason="NodeOutOfService")
    submit = "sbatch --parsable --hold -o /dev/null --wrap true"
    before = h.slurm(f"{submit}; {submit}; systemctl kill -s KILL slurmctld").split()
    after = h.until("slurmctld to be back", lambda: h.slurm(submit))
    assert int(after) > int(before[-1])
    h.slurm(f"scancel --quiet {' '.join(before)} {after} || true")
    assert h.drain_reason(node) == "Duplicate jobid"
    assert "takes no jobs" in h.event_messages(machine, "NodeOutOfService")[0]
    h.slurm(f"scontrol update node={node} state=resume")
    h.plane(settings={"MailDomain": None})


def test_a_lower_priority_queues_behind():
    script = "sbatch --parsable --begin=now+1hour --nice=$n -o /dev/null --wrap true"
    jobs = h.slurm(f"for n in 10000 100 0; do {script}; done", "lab1").split()
    priorities = [int(h.slurm(f"squeue -h -j {job} -o %Q")) for job in jobs]
    h.slurm(f"scancel {' '.join(jobs)}")
    assert priorities[0] < priorities[1] < priorities[2]


@pytest.fixture(scope="module")
def special_nodes():
    """A login node, and a node with two fake GPUs (device files with nothing behind them)."""
    setup = [
        f"[ -e /dev/fake-gpu{n} ] || mknod -m 666 /dev/fake-gpu{n} c 1 {7 + n}" for n in range(2)
    ]
    # Hybrid cgroups reach a lab host's daemons only through this wrapper.
    wrapper = "[Service]\nExecStart=\nExecStart=with-cgroups slurmd --systemd $SLURMD_OPTIONS\n"
    confined = {
        "confinement": "Always",
        "files": [{"path": "/etc/systemd/system/slurmd.service.d/lab.conf", "content": wrapper}],
    }
    gpus = {"count": 2, "type": "fake", "devicePrefix": "/dev/fake-gpu"}
    group("gpu", 0, gpus=gpus, preCommands=setup, **(confined if HYBRID_CGROUPS else {}))
    group("login", role="Login")
    early = h.until("Slurm to accept a GPU job", lambda: h.Gate("--gres=gpu:fake:2"), 30)
    h.scale("gpu", 1)
    early.wait("RUNNING").open()
    h.settled("login")
    return h.hosts_in("gpu")[0], h.hosts_in("login")[0]


def test_gpus_are_generic_resources_and_a_login_node_submits_but_runs_nothing(special_nodes):
    gpu, login = special_nodes
    show = "sh -c 'echo $(hostname -s) $CUDA_VISIBLE_DEVICES'"
    assert h.on(login, f"srun --gres=gpu:2 {show}", "lab1") == f"{gpu} 0,1"
    assert login not in h.slurm_nodes()


def test_each_container_of_a_gpu_pod_sees_only_its_own_gpus(special_nodes):
    script = 'echo "[$CUDA_VISIBLE_DEVICES]" $(ls /dev | grep nvidia) $LD_LIBRARY_PATH'
    manifest = h.shell("gpus", script, spec={"nodeSelector": {"gpu.sluice.dev/fake": "true"}})
    (plain,) = manifest["spec"]["containers"]
    asking = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
    manifest["spec"]["containers"] += [plain | asking | {"name": name} for name in ("a", "b")]
    # Apptainer finds the driver's devices by their names.
    h.on(special_nodes[0], "mknod -m 666 /dev/nvidiactl c 1 3")
    try:
        body = h.finish(manifest)
    finally:
        h.on(special_nodes[0], "rm /dev/nvidiactl")
    assert "TresPerNode=gres/gpu:fake:2" in h.slurm(f"scontrol show job {h.job_of(body)}")
    logs = [h.run("logs", "gpus", "-c", name) for name in ("main", "a", "b")]
    assert logs == ["[]\n", *(f"[{n}] nvidiactl /.singularity.d/libs\n" for n in range(2))]


@pytest.mark.skipif(not HYBRID_CGROUPS, reason="Slurm cannot manage cgroup v2 inside a lab host")
def test_cgroups_hold_a_job_to_its_memory_and_its_gpus(special_nodes):
    srun = f"srun -w {special_nodes[0]} --mem=64M"
    greedy = "python3 -c 'b\"x\" * 500_000_000'"
    assert "Out Of Memory" in h.slurm(f"{srun} {greedy} 2>&1 || true", "lab1")
    readable = (
        "sh -c 'for d in /dev/fake-gpu?; do head -c1 $d >/dev/null 2>&1 && echo $d; done; true'"
    )
    assert h.slurm(f"{srun} --gres=gpu:1 {readable}", "lab1") == "/dev/fake-gpu0"


@pytest.mark.skipif(not HYBRID_CGROUPS, reason="Slurm cannot manage cgroup v2 inside a lab host")
def test_in_a_cgroup_a_pod_is_killed_for_memory_and_stopped_in_order(special_nodes):
    there = {"nodeSelector": {"gpu.sluice.dev/fake": "true"}}
    resources = {"requests": {"memory": "150Mi"}, "limits": {"nvidia.com/gpu": 1}}
    hook = {"preStop": {"exec": {"command": ["sh", "-c", "echo hook > /hook"]}}}
    script = "trap '/bin/cat /hook; exit' TERM; sleep 999 & wait"
    h.apply(h.shell("orderly", script, resources=resources, lifecycle=hook, spec=there))
    greedy = h.pod(
        "confined",
        "dd",
        "if=/dev/zero",
        "of=/dev/null",
        "bs=500M",
        "count=1",
        resources=resources,
        spec=there,
    )
    assert h.container_state(h.finish(greedy))["terminated"]["reason"] == "OOMKilled"
    h.slurm(f"scancel {h.job_of(h.until_phase('orderly', 'Running'))}")
    assert h.until_phase("orderly", "Failed")["status"]["reason"] == "Cancelled"
    assert h.run("logs", "orderly") == "hook\n"


@pytest.mark.story
def test_accounting_records_jobs_in_mariadb():
    assert "keeps no accounting" in h.sluice("usage", "hpc", check=False).stderr
    assert h.plane(accounting={})["status"] == "True"
    job = h.slurm("sbatch --parsable -o /dev/null --wrap 'exit 3'", "lab1")
    record = f"sacct -nXP -j {job} -o User,State,ExitCode"
    h.until("the record", lambda: h.slurm(record) == "lab1|FAILED|3:0")


@pytest.mark.story
def test_usage_has_what_accounting_has_for_pods_that_are_gone(special_nodes):
    def usage(*words):
        return h.sluice("usage", "hpc", *words).stdout

    def seconds(*words):
        rows = json.loads(usage("--output=json", *words))["usage"]
        return {
            (row["namespace"], row["person"], row["pods"]): [
                round(row[field] * 3600) for field in ("cpuHours", "gpuHours")
            ]
            for row in rows
        }

    def runs(jobs):
        listed = h.slurm(f"sacct -anXPD -j {jobs} -o ElapsedRaw,State").splitlines()
        return [(int(line.split("|")[0]), line.split("|")[1]) for line in listed]

    # Accounting also hears of the jobs that ended shortly before it was switched on.
    earlier, _ = seconds().get(("team-b", "lab2", True), (0, 0))
    running = h.Gate(f"--cpus-per-task=2 --exclude={special_nodes[0]}")
    limits = {"limits": {"nvidia.com/gpu": 1}}
    alone = h.pod("billed", "sleep", "2", namespace="team-b", resources=limits)
    template = {"metadata": {}, "spec": h.pod("", "sleep", "2")["spec"]}
    spec = {"parallelism": 4, "completions": 4, "completionMode": "Indexed", "template": template}
    array = h.thing("Job", "billed", "batch/v1", spec=spec)
    array["metadata"]["namespace"] = "team-b"
    h.apply(array, alone)
    job = h.job_of(h.until_phase("billed", "Succeeded", namespace="team-b"))
    h.until("the Job", lambda: h.get("job", "billed", "-nteam-b")["status"]["succeeded"] == 4)
    tasks = {h.job_of(pod) for pod in h.items("pods", "-nteam-b", "-ljob-name=billed")}
    h.run("delete", "job/billed", "pod/billed", "-nteam-b", "--cascade=foreground")
    ids = ",".join([job, *tasks])
    h.until("the records", lambda: [state for _, state in runs(ids)] == ["COMPLETED"] * 5)

    own, of_tasks = runs(job)[0][0], sum(run[0] for run in runs(",".join(tasks)))
    assert all("_" in task for task in tasks)
    assert seconds()["team-b", "lab2", True] == [earlier + own + of_tasks, own]
    # The job that still runs reaches over both ends of this period.
    began = int(h.slurm(f"SLURM_TIME_FORMAT=%s sacct -nXP -j {running.id} -o Start"))
    ends = (f"--since={clock.format_time(began + 2)}", f"--until={clock.format_time(began + 4)}")
    h.until("the period to end", lambda: time.time() > began + 4)
    assert seconds(*ends)[None, "lab1", False] == [4, 0]
    running.open()
    assert "\nteam-b,lab2,0.0" in usage("--output=csv", "--since=20d")


@pytest.mark.story
def test_another_release_of_slurmdbd_starts_after_a_backup_and_an_older_one_not_at_all():
    state = h.slurm("scontrol show config | awk '/^StateSaveLocation/ {print $3}'")
    backups = layout.SHARED / pathlib.Path(state).parent.relative_to("/shared") / "backups"

    def restart_as_if_after(release):
        record = {"version": 1, "databases": {"mariadb": {"release": release}}}
        (backups / "releases.json").write_text(json.dumps(record))
        return h.slurm("systemctl restart slurmdbd && echo started || true")

    assert restart_as_if_after("99.05") == ""
    assert "fatal: The accounting database is of Slurm 99.05" in h.slurm("journalctl -u slurmdbd")
    assert restart_as_if_after("24.05") == "started"
    assert list(backups.glob("*-before-*/slurm_acct_db/hpc_job_table.ibd"))
    h.until("the books", lambda: "FAILED" in h.slurm("sacct -anXP -o State"))


@pytest.mark.story
def test_replacing_the_controller_in_a_full_pool_keeps_the_queue_and_the_books(special_nodes):
    assert not h.free_hosts()
    h.apply(h.idle("steady"))
    pod_job = h.job_of(h.until_phase("steady", "Running"))
    running, queued = h.Gate().wait("RUNNING"), h.Gate("--hold")
    books, old = (
        h.slurm("sacct -anXP -s F -S now-1hour -E now -o JobID"),
        h.machine_on(h.controller()),
    )
    h.patch("slurmcontrolplane", "hpc", {"spec": {"controller": {"postCommands": [f": {old}"]}}})
    h.until("the old controller to go", lambda: not h.exists("machine", old))
    h.until_condition("slurmcontrolplane", "hpc", "Available", status="True")
    assert [h.job_state(id_) for id_ in (pod_job, running.id, queued.id)] == [
        "RUNNING",
        "RUNNING",
        "PENDING",
    ]
    assert books and h.slurm("sacct -anXP -s F -S now-1hour -E now -o JobID") == books
    running.open()
    running.wait("COMPLETED")
    h.run("delete", "pod", "steady", "--timeout=60s")
    h.slurm(f"scancel {queued.id}")


@pytest.mark.story
def test_accounting_can_use_an_external_database(special_nodes):
    server = special_nodes[1]
    grant = "CREATE USER books IDENTIFIED BY 'p#ss word'; GRANT ALL ON slurm_acct_db.* TO books;"
    h.on(
        server,
        f"""mkdir /tmp/db
        if systemctl -q is-active firewalld; then firewall-cmd --add-port=3306/tcp --timeout=2m; fi
        options='--no-defaults --user=lab2 --datadir=/tmp/db --skip-name-resolve'
        mariadb-install-db $options --skip-test-db >/dev/null
        systemd-run -q --collect --unit=db -p Type=notify \
          mariadbd $options --socket=/tmp/db/s
        mariadb --no-defaults -S /tmp/db/s -e "CREATE DATABASE slurm_acct_db; {grant}" """,
    )
    address = h.get("host", server)["spec"]["address"]
    external = {"externalDatabase": {"host": address, "credentialsSecretRef": {"name": "books"}}}
    assert "no Secret books" in h.plane(accounting=external)["message"]
    h.run(
        "create",
        "secret",
        "generic",
        "books",
        "--from-literal=username=books",
        "--from-literal=password=p#ss word",
    )
    h.run("label", "secret", "books", "test=e2e")
    h.until_condition("slurmcontrolplane", "hpc", "Configured", status="True")
    job = h.slurm("sbatch --parsable -o /dev/null --wrap true", "lab1")
    query = (
        "mariadb --no-defaults -S /tmp/db/s -Ne 'SELECT id_job FROM slurm_acct_db.hpc_job_table'"
    )
    h.until("the row", lambda: job in h.on(server, query).split())
    assert h.plane(accounting=None)["status"] == "True"
    h.on(server, "systemctl stop db; rm -r /tmp/db")
    remove("gpu", "login")


@pytest.mark.slow
@pytest.mark.promise
def test_a_backup_controller_takes_over_and_then_becomes_the_primary():
    primary, job = h.controller(), h.Gate().wait("RUNNING")
    h.plane(replicas=2, settings={"SlurmctldTimeout": 3})
    h.until("both controllers", lambda: h.slurm("scontrol ping").count("is UP") == 2)
    h.until_condition("slurmcontrolplane", "hpc", "Available", status="True")
    node = h.hosts_in("hpc-compute")[0]
    h.until("the nodes to know both", lambda: h.on(node, "scontrol ping").count("is UP") == 2)
    h.on(primary, "systemctl stop slurmctld sluice-bridge")
    h.until("the takeover", lambda: h.on(node, f"squeue -h -j {job.id} -o %T") == "RUNNING")
    assert h.finish(h.pod("via-backup", "true"))["status"]["phase"] == "Succeeded"

    h.run("delete", "machine", h.machine_on(primary), "--wait=false")
    h.patch(
        "slurmcontrolplane",
        "hpc",
        {"spec": {"replicas": 1, "settings": {"SlurmctldTimeout": None}}},
    )
    h.until(
        "one controller", lambda: len(h.items("machines", "-lcluster.x-k8s.io/control-plane")) == 1
    )
    assert h.controller() != primary
    h.until(
        "the nodes to follow",
        lambda: h.on(node, "scontrol ping") == f"Slurmctld(primary) at {h.controller()} is UP",
    )
    h.on(node, "systemctl restart slurmd")
    job.open()
    job.wait("COMPLETED")


@pytest.mark.slow
@pytest.mark.promise
def test_health_checks_replace_a_dead_node_but_not_for_a_drain_or_an_outage():
    drained, doomed = h.hosts_in("hpc-compute")
    machines = [h.machine_on(drained), h.machine_on(doomed)]
    unhealthy = [{"type": "Ready", "status": s, "timeoutSeconds": 1} for s in ("False", "Unknown")]
    selector = {"matchLabels": {"cluster.x-k8s.io/deployment-name": "hpc-compute"}}
    checks = {"nodeStartupTimeoutSeconds": 0, "unhealthyNodeConditions": unhealthy}
    h.apply(
        {
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "MachineHealthCheck",
            "metadata": {"name": "hpc", "labels": {"test": "e2e"}},
            "spec": {"clusterName": "hpc", "selector": selector, "checks": checks},
        }
    )
    # Slurm's commands, and each of its pings, try a closed port for this long. The default is 10.
    h.plane(settings={"MessageTimeout": 5})
    h.slurm(f"scontrol update node={drained} state=drain reason='bad fan'")
    h.run("cordon", f"hpc-node-{drained}", f"hpc-node-{doomed}")
    h.until("the cordon", lambda: h.drain_reason(doomed) == "sluice:cordoned")
    h.run("uncordon", f"hpc-node-{drained}", f"hpc-node-{doomed}")
    h.until("the uncordon", lambda: h.drain_reason(doomed) == "none")
    h.until_condition("node", f"hpc-node-{drained}", "SlurmDrain", message="bad fan")

    h.slurm("systemctl stop slurmctld")
    h.until_condition("node", f"hpc-node-{drained}", "SlurmReachable", status="False")
    virtual = h.items("nodes", "--selector=sluice.dev/virtual-node")
    assert {h.condition(node, "Ready")["status"] for node in virtual} == {"True"}
    h.slurm("systemctl start slurmctld")
    h.plane(settings={"SlurmdTimeout": 10})
    assert [h.machine_on(drained), h.machine_on(doomed)] == machines

    services.kill(doomed)
    h.until("the dead node's Machine to go", lambda: not h.exists("machine", machines[1]), 150)
    h.settled("hpc-compute")
    assert h.machine_on(drained) == machines[0] and h.drain_reason(drained) == "bad fan"
    assert h.get("host", doomed)["status"]["phase"] == "Quarantined"
    services.resume(doomed)
    h.until("the Host to be cleaned on its return", lambda: doomed in h.free_hosts())
    assert h.residue(doomed) == ""
    h.slurm(f"scontrol update node={drained} state=resume")
    h.plane(settings={"SlurmdTimeout": None, "MessageTimeout": None})
