"""The bridge fits its jobs to a site's own Slurm, and is told nothing about that beforehand."""

import contextlib
import re

import pytest

from sluice.lab.strict import site
from tests.e2e import harness as h
from tests.e2e import indexed
from tests.e2e.strict import centre

UNCONTAINED = {"uncontainedNamespaces": ["*"]}
NO_CONTAINER = {"sluice.dev/modules": ""}
HALF_PRIVATE = "PrivateData=jobs,usage,users"
GPU = {"limits": {"nvidia.com/gpu": 1}}


def memory(amount, cpu=1):
    return {"limits": {"memory": amount, "cpu": cpu}}


def pod(name, script, where, notes=None, **container):
    body = h.shell(name, script, spec=where, **container)
    body["metadata"]["annotations"] = NO_CONTAINER | (notes or {})
    return body


def job_of(body):
    text = centre.slurm(f"scontrol show job {h.job_of(body)}", "root")
    return dict(re.findall(r"(\S+?)=(\S*)", text))


def ran(manifest):
    """Slurm's record of the job of a pod that must succeed."""
    body = h.finish(manifest)
    assert body["status"]["phase"] == "Succeeded", body["status"]
    return job_of(body)


def refusal(manifest):
    status = h.finish(manifest)["status"]
    assert (status["phase"], status["reason"]) == ("Failed", "SubmitRefused")
    return status["message"]


def found(bridge, words):
    def probe():
        return [x for x in h.get("slurmbridge", bridge)["status"]["findings"] if words in x]

    return h.until(f"the finding {words!r}", probe, 20)[0]


def trials():
    counted = re.search(r"REQUEST_JOB_WILL_RUN .*?count:(\d+)", centre.slurm("sdiag", "root"))
    return int(counted[1]) if counted else 0


def nodes_of(bridge):
    nodes = h.items("nodes", f"--selector=sluice.dev/bridge={bridge}")
    return {node["metadata"]["name"].removeprefix(f"{bridge}-"): node for node in nodes}


@contextlib.contextmanager
def accounting(change, undo):
    centre.slurm(f"sacctmgr -i {change}", "root")
    try:
        yield
    finally:
        centre.slurm(f"sacctmgr -i {undo}", "root")


@pytest.fixture(scope="module")
def where(strict_site):
    before = trials()
    with centre.attached("own", UNCONTAINED) as spec:
        assert trials() == before
        yield spec


def test_a_site_that_shows_nothing_has_one_node(where):
    assert list(nodes_of("own")) == ["any-partition"]
    assert nodes_of("own")["any-partition"]["metadata"]["labels"]["kubernetes.io/arch"] == "amd64"
    assert found("own", "nodes private") and found("own", "partitions private")


def test_the_account_and_the_way_to_ask_for_memory_are_found_once(where):
    before = trials()
    job = ran(pod("sized", "true", where, resources=memory("1500Mi", 2)))
    assert (job["Account"], job["Partition"], job["MinMemoryCPU"]) == ("climate", "short", "750M")
    assert "--mem-per-cpu" in found("own", "rejects --mem") and "climate" in found("own", "account")
    learnt = trials()
    assert 0 < learnt - before <= 8
    longer = pod("longer", "true", where, {"slurm.sluice.dev/time": "600"}, resources=memory("1Gi"))
    assert ran(longer)["Partition"] == "long"
    assert trials() == learnt


def test_gpus_are_asked_for_in_another_way_or_the_pod_is_refused(where):
    script = 'test "$SLURM_GPUS_ON_NODE" = 1'
    assert ran(pod("gpu", script, where, resources=GPU))["TresPerJob"] == "gres/gpu:1"
    assert "--gpus" in found("own", "rejects --gres")
    with centre.rejecting("mem", "gres", "gpus"):
        assert "does not take --gpus" in refusal(pod("no-gpu", "true", where, resources=GPU))


def test_a_job_that_no_node_could_hold_is_refused_and_not_cut_down(where):
    message = refusal(pod("huge", "true", where, resources=memory("1Ti")))
    assert "node configuration is not available" in message


def test_a_pod_on_a_hidden_node_has_an_address_logs_and_exec(where):
    h.apply(pod("reached", "hostname; trap exit TERM; sleep 99 & wait", where))
    h.until_phase("reached", "Running")
    node = h.until("its log", lambda: h.run("logs", "reached").strip())
    status = h.until("an address", lambda: (s := h.get("pod", "reached")["status"])["podIP"] and s)
    assert status["podIP"] == status["hostIP"] == site.ADDRESSES[node]
    assert h.run("exec", "reached", "--", "hostname").strip() == node
    h.run("delete", "pod", "reached", "--wait=false")


def test_a_gang_follows_a_site_that_has_come_to_reject_more(where):
    gang = indexed.job("pair", 2, "hostname", indexed.GANG, spec=where, resources=memory("300Mi"))
    gang["spec"]["template"]["metadata"] = {"annotations": NO_CONTAINER}
    with centre.rejecting("mem", "gres", "comment", "no-requeue"):
        h.apply(gang)
        pods = indexed.pods_of("pair", 2, "Succeeded")
    assert sorted(map(indexed.log, pods)) == list(centre.NODES)
    assert job_of(pods[0])["MinMemoryCPU"] == "300M"
    assert found("own", "--comment") and found("own", "--no-requeue")
    h.run("delete", "job", "pair", "--wait=false")


@pytest.mark.slow
def test_a_script_is_refused_or_run_as_sbatch_would_have_it():
    words = ("sbatch", "--wait", "--clusters=scripts", "--chdir=/scratch/robot", "--nodes=2")
    policy = UNCONTAINED | {"sbatch": {"default": {"allow": ["standard", "account"]}}}
    account = centre.slurm("sacctmgr -nP show assoc user=robot format=account").split()[0]
    with centre.attached("scripts", policy):
        refused = h.sluice(*words, "--wrap=true", check=False)
        done = h.sluice(*words, "-A", account, "--wrap=srun hostname | sort; exit 3", check=False)
        h.run("delete", "jobs", "--all", "--cascade=foreground")
    assert refused.returncode == 1 and "Say which project pays" in refused.stderr
    assert (done.returncode, done.stdout.splitlines()[1:]) == (3, list(centre.NODES)), done


@pytest.mark.slow
def test_memory_that_cannot_be_asked_for_must_fit_the_default():
    with centre.rejecting("mem", "mem-per-cpu"), centre.attached("fixed", UNCONTAINED) as where:
        assert ran(pod("fits", "true", where, resources=memory("1Gi", 2)))["MinMemoryCPU"] == "512M"
        assert "512 MiB" in refusal(pod("wants-more", "true", where, resources=memory("1Gi")))
        assert "not enforced" in found("fixed", "--mem")


@pytest.mark.slow
def test_a_job_that_may_be_requeued_still_runs_its_pod_only_once():
    script = "echo >>~/runs; sleep 99"
    with (
        centre.rejecting("no-requeue"),
        centre.attached("again", UNCONTAINED, squeueSeconds=3) as where,
    ):
        centre.slurm(": >runs")
        h.apply(pod("requeued", script, where))
        job = h.job_of(h.until_phase("requeued", "Running"))
        centre.slurm(f"scontrol requeue {job}", "root")
        body = h.until_phase("requeued", "Failed")
        h.until("its job to end", lambda: job_of(body)["JobState"] == "CANCELLED")
        assert centre.slurm("wc -l <runs") == "1"


@pytest.mark.slow
def test_a_site_of_ten_thousand_nodes_has_a_node_for_each_partition():
    lines = [HALF_PRIVATE, "NodeName=big[00001-10000] State=CLOUD CPUs=128 Features=fast"]
    lines += [f"PartitionName=big{n} Nodes=big[00001-10000]" for n in range(10)]
    with centre.configured(*lines), centre.attached("big", UNCONTAINED) as where:
        assert h.get("slurmbridge", "big")["status"]["nodes"] == 10002
        assert len(nodes_of("big")) == 14
        assert nodes_of("big")["partition-big0"]["status"]["capacity"]["cpu"] == "1280k"
        assert ran(pod("among-many", "true", where))["Partition"] == "short"


@pytest.mark.slow
def test_the_rules_are_found_while_every_node_is_drained():
    state = "scontrol update NodeName=ALL State="
    centre.slurm(f"{state}DRAIN Reason=maintenance", "root")
    try:
        with centre.attached("patient", UNCONTAINED) as where:
            h.apply(pod("waits", "true", where, resources=memory("1Gi")))
            job = h.until("a job", lambda: job_of(h.get("pod", "waits")), 20)
            assert (job["JobState"], job["MinMemoryCPU"]) == ("PENDING", "1G")
    finally:
        centre.slurm(f"{state}RESUME", "root")


@pytest.mark.slow
def test_nodes_that_declare_neither_memory_nor_gpus_are_given_whole():
    lines = ["SelectTypeParameters=CR_Core", "DefMemPerCPU=0", HALF_PRIVATE]
    bare = ("RealMemory=16384 Gres=gpu:2", "RealMemory=99")
    policy = UNCONTAINED | {"wholeNodeGPUs": ["long"]}
    with (
        centre.rejecting(),
        centre.configured(*lines, changing=bare),
        centre.attached("whole", policy) as where,
    ):
        centre.on("strict-1", "touch /dev/nvidia0 /dev/nvidia1", "root")
        try:
            wants = {"limits": {"memory": "1Gi", "nvidia.com/gpu": 2}}
            notes = {"slurm.sluice.dev/exclude": "strict-2"}
            script = 'test "$CUDA_VISIBLE_DEVICES" = 0,1'
            job = ran(pod("all-mine", script, where, notes, resources=wants))
        finally:
            centre.on("strict-1", "rm /dev/nvidia0 /dev/nvidia1", "root")
        assert (job["Partition"], job["NumCPUs"]) == ("long", "16")
        assert "not enforced" in found("whole", "--mem")


@pytest.mark.slow
def test_of_several_accounts_the_user_must_choose_one():
    physics = "user robot account=physics"
    with (
        accounting(f"add {physics}", f"delete {physics}"),
        centre.attached("torn", UNCONTAINED) as where,
    ):
        message = refusal(pod("whose", "true", where))
        assert "climate, physics" in message and "--account NAME" in message
        assert found("torn", "climate, physics")
        chosen = {"sbatch": {"*": {"defaults": {"account": "climate"}}}}
        h.patch("slurmbridge", "torn", {"spec": {"pods": chosen}})
        assert ran(pod("chosen", "true", where))["Account"] == "climate"


@pytest.mark.slow
def test_a_default_account_that_is_allowed_no_job_is_passed_over():
    with (
        centre.configured("JobSubmitPlugins=logging", "PartitionName=usual Default=YES"),
        accounting(
            "add user robot account=physics MaxSubmit=0", "delete user robot account=physics"
        ),
        accounting(*(f"modify user robot set DefaultAccount={x}" for x in ("physics", "climate"))),
        centre.attached("barred", UNCONTAINED) as where,
    ):
        assert ran(pod("passed-over", "true", where))["Account"] == "climate"


@pytest.mark.slow
def test_only_partitions_that_the_account_can_use_take_pods():
    with centre.configured(HALF_PRIVATE), centre.attached("seen", UNCONTAINED) as where:
        nodes = nodes_of("seen")
        names = ["any-partition", "partition-ancient", "partition-long", "partition-short"]
        assert sorted(nodes) == names
        taints = {name: {t["key"] for t in node["spec"]["taints"]} for name, node in nodes.items()}
        assert [x for x in names if "sluice.dev/partition-closed" in taints[x]] == names[1:2]
        said = found("seen", "no Node")
        assert "admin (hidden), astro (for other accounts), board (for other groups)" in said
        assert h.finish(pod("usual", "true", where))["spec"]["nodeName"] == "seen-any-partition"

        def selecting(name, partition):
            selector = where["nodeSelector"] | {"sluice.dev/partition": partition}
            return pod(name, "true", where | {"nodeSelector": selector})

        assert ran(selecting("named", "long"))["Partition"] == "long"
        with centre.rejecting("partition"):
            assert ran(selecting("same", "short"))["Partition"] == "short"
            assert "selects long, but the site chooses short" in refusal(selecting("other", "long"))


@pytest.mark.slow
def test_hidden_nodes_leave_each_partition_its_size_and_its_gpus():
    with centre.configured(f"{HALF_PRIVATE},nodes"), centre.attached("half", UNCONTAINED) as where:
        capacity = nodes_of("half")["partition-long"]["status"]["capacity"]
        assert (capacity["cpu"], capacity["memory"]) == ("32", "32Gi")
        assert ran(pod("half-gpu", "true", where, resources=GPU))["TresPerJob"] == "gres/gpu:1"


@pytest.mark.slow
def test_the_job_that_pulls_an_image_is_fitted_too():
    policy = {"images": {"bridgePullMiB": 0}, "spoolDir": "/scratch/robot/pulled"}
    centre.slurm("rm -rf /scratch/robot/pulled")
    pulls = "squeue -h -t all -o '%j %a %l %m' | grep pull | sort -u"
    with centre.rejecting("mem", "time-min"), centre.attached("pulls", policy) as where:
        assert h.output_of(h.pod("contained", "echo", "hello", spec=where)) == "hello\n"
        assert "climate 10:00 512M" in centre.slurm(pulls)


@pytest.fixture
def west():
    """A second cluster in the same accounting, whose one node is the login node."""
    centre.slurm(
        """
        mkdir -p /run/west; cd /run/west; chown slurm .; cp /etc/slurm/cgroup.conf .
        printf '%s\\n' ClusterName=west SlurmctldHost=strict-login SlurmUser=slurm \\
          SlurmctldPort=6827 SlurmdPort=6828 StateSaveLocation=/run/west/state \\
          SlurmdSpoolDir=/run/west/spool SlurmctldPidFile=/run/west/1 SlurmdPidFile=/run/west/2 \\
          AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=strict-login \\
          AccountingStorageEnforce=associations ProctrackType=proctrack/linuxproc \\
          SlurmdParameters=config_overrides 'NodeName=west-1 NodeHostname=strict-login CPUs=4' \\
          'PartitionName=sunset Nodes=ALL Default=YES' >slurm.conf
        sacctmgr -i add cluster west; sacctmgr -i add account ocean cluster=west
        sacctmgr -i add user robot account=ocean cluster=west
        run='systemd-run --collect -E SLURM_CONF=/run/west/slurm.conf'
        $run -u west-controller --uid=slurm -p Type=notify slurmctld --systemd
        $run -u west-node slurmd -D -N west-1
        """,
        "root",
    )
    h.until("west's node", lambda: "idle" in centre.slurm("sinfo -M west"))
    yield
    stop = "systemctl stop west-node west-controller; sacctmgr -i delete cluster west"
    centre.slurm(f"{stop}; rm -r /run/west", "root")


@pytest.mark.slow
def test_pods_run_on_the_cluster_that_is_named(west):
    policy = UNCONTAINED | {"spoolDir": "/scratch/robot/west"}
    with centre.attached("west", policy, cluster="west") as where:
        assert list(nodes_of("west")) == ["partition-sunset"]
        h.apply(pod("far", "trap exit TERM; sleep 99 & wait", where))
        h.until_phase("far", "Running")
        assert h.run("exec", "far", "--", "sh", "-c", "echo $SLURM_CLUSTER_NAME") == "west\n"
        assert centre.slurm("squeue -h -M west -o %a").split()[-1] == "ocean"
        h.run("delete", "pod", "far")
        h.until("its job to end", lambda: "ocean" not in centre.slurm("squeue -h -M west -o %a"))
