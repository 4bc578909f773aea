"""What the end-to-end tests drive the lab with."""

import base64
import contextlib
import json
import os
import pathlib
import shlex
import subprocess
import sys
import time

from sluice.core.errors import SluiceError
from sluice.lab import commands, kubectl, lab, layout, lived_in, network, services
from tests.e2e import management, reading
from vkubelet.mapping import dialect

SLUICE = pathlib.Path(sys.executable).with_name("sluice")
INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"

run = kubectl.run
get = reading.get


# Prints the uid that a container has on its node.
HOST_UID = ("awk", "{print $2}", "/proc/self/uid_map")


def until(what, probe, timeout=90):
    def attempt():
        with contextlib.suppress(KeyError, IndexError):
            return probe()

    return commands.wait_for(what, attempt, timeout, longest_pause=0.15)


def items(kind, *selectors):
    return get(kind, *selectors)["items"]


def exists(kind, name):
    return bool(items(kind, f"--field-selector=metadata.name={name}"))


def apply(*objects):
    run("apply", "--filename=-", stdin=dialect.dump(objects))


def create(body, *words):
    return run("create", "--filename=-", *words, stdin=json.dumps(body))


def delete(kinds, *words, timeout=90):
    """kubectl's own wait would look for only five objects a second."""
    run("delete", kinds, *words, "--wait=false")
    until(f"the {kinds} to go", lambda: not run("get", kinds, *words, "--output=name"), timeout)


def patch(kind, name, body):
    run("patch", kind, name, "--type=merge", "--patch", json.dumps(body))


def condition(body, type_):
    conditions = body.get("status", {}).get("conditions", [])
    return next((item for item in conditions if item["type"] == type_), {})


def until_condition(kind, name, type_="Ready", timeout=90, **wanted):
    """Wait for a condition to have these fields, and return it."""
    seen = {}

    def probe():
        seen.update(condition(get(kind, name), type_))
        return wanted.items() <= seen.items()

    try:
        until(f"{type_} of {kind} {name} to have {wanted}", probe, timeout)
    except SluiceError as error:
        raise AssertionError(f"{error} It is {seen}.") from None
    return seen


def event_messages(name, reason):
    selector = f"--field-selector=involvedObject.name={name},reason={reason}"
    return [event["message"] for event in items("events", selector)]


def secret(name):
    return {key: base64.b64decode(value) for key, value in get("secret", name)["data"].items()}


def sluice(*words, check=True, timeout=180):
    done = subprocess.run(
        [SLUICE, *map(str, words)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "COLUMNS": "200", **management.environment()},
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def on(host, script, user="root", timeout=120):
    """Run a script on a lab host by plain SSH, so that the check does not rest on Sluice."""
    address = layout.host_address(int(host.removeprefix("host-")))
    options = ["-F/dev/null", "-oUserKnownHostsFile=/dev/null", "-oStrictHostKeyChecking=no"]
    # Scripts share a login, which costs several times what most of them do.
    options += ["-oControlMaster=auto", "-oControlPersist=10m", f"-S{layout.STATE}/ssh-to-%h"]
    login = ["ssh", *options, "-oLogLevel=ERROR", "-i", layout.SSH_KEY, f"admin@{address}"]
    script = f"PATH=$PATH:/opt/slurm/bin; cd /shared; {script}"
    remote = shlex.join(["sudo", "-H", "-u", user, "sh", "-ec", script])
    return commands.run(*network.enter(), *login, remote, timeout=timeout).strip()


def node_of(host):
    """The name of a host's Node, while it runs a kubelet."""
    return lived_in.own_name(int(host.removeprefix("host-")))


def hosts_of(selector):
    """The Hosts of the provisioned machines with this label, oldest first."""
    machines = items("sluicemachines", f"--selector={selector}")
    machines.sort(key=lambda item: item["metadata"]["creationTimestamp"])
    return [item["spec"]["host"]["name"] for item in machines if "providerID" in item["spec"]]


def hosts_in(deployment):
    return hosts_of(f"cluster.x-k8s.io/deployment-name={deployment}")


def controller():
    return hosts_of("cluster.x-k8s.io/cluster-name=hpc,cluster.x-k8s.io/control-plane")[0]


def free_hosts():
    found = [host for host in items("hosts") if host.get("status", {}).get("phase") == "Available"]
    return [host["metadata"]["name"] for host in found if "claim" not in host["spec"]]


def machine_on(host):
    return get("host", host)["spec"]["claim"]["machine"]


def slurm(script, user="root", timeout=120):
    return on(controller(), script, user, timeout)


def slurm_nodes():
    return dict(line.split() for line in slurm("sinfo -hN -o '%N %T'").splitlines())


def until_nodes(hosts):
    """One that leaves just after it joined may register again, drained, and is then removed."""
    until(f"Slurm to have only {hosts}", lambda: sorted(slurm_nodes()) == sorted(hosts), 30)


def job_state(job):
    return slurm(f"squeue -h -t all -j {job} -o %T")


class Gate:
    """A Slurm job that runs until the test lets it end."""

    def __init__(self, options=""):
        self._file = slurm("mktemp -u /shared/gate.XXXXXX")
        script = f"until [ -e {self._file} ]; do sleep 0.1; done"
        self.id = slurm(f"sbatch --parsable -o /dev/null {options} --wrap '{script}'", "lab1")

    def wait(self, state, timeout=45):
        until(f"job {self.id} to be {state}", lambda: job_state(self.id) == state, timeout)
        return self

    def open(self):
        (layout.SHARED / pathlib.Path(self._file).name).touch()


def scale(deployment, replicas):
    run("scale", "machinedeployment", deployment, f"--replicas={replicas}")


def settled(deployment, timeout=150):
    """Wait until a MachineDeployment has exactly its replicas, all ready and up to date."""

    def probe():
        body = get("machinedeployment", deployment)
        status, wanted = body["status"], body["spec"]["replicas"]
        counts = {status.get(name, 0) for name in ("replicas", "readyReplicas", "upToDateReplicas")}
        return status["observedGeneration"] == body["metadata"]["generation"] and counts == {wanted}

    until(f"{deployment} to settle", probe, timeout)


def plane(**spec):
    """Change the SlurmControlPlane, and return its Configured condition for that change."""
    patch("slurmcontrolplane", "hpc", {"spec": spec})
    generation = get("slurmcontrolplane", "hpc")["metadata"]["generation"]
    return until_condition("slurmcontrolplane", "hpc", "Configured", observedGeneration=generation)


def drain_reason(host):
    """Slurm may go on showing the reason of a drain that has ended."""
    state, reason = slurm(f"sinfo -h -n {host} -o '%T %E'").split(" ", 1)
    return reason if state.startswith("drain") else "none"


def web(name, host):
    """A Deployment whose one pod may run only on this host's real kubelet."""
    spec = pod(name, "sh", "-c", "trap exit TERM; touch /tmp/up; sleep 9999 & wait")["spec"]
    where = {"kubernetes.io/hostname": host and node_of(host)}
    spec = {"containers": spec["containers"], "nodeSelector": where}
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": {"test": "e2e"}},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def pod(name, *command, namespace="default", spec=None, **container):
    main = {"name": "main", "image": "lab.test/busybox:1", "command": list(command), **container}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": {"test": "e2e"}},
        "spec": {
            "runtimeClassName": "slurm",
            "restartPolicy": "Never",
            "containers": [main],
            **(spec or {}),
        },
    }


def until_phase(name, *phases, namespace="default"):
    def probe():
        body = get("pod", name, f"--namespace={namespace}")
        return body["status"]["phase"] in phases and body

    return until(f"pod {name} to be {' or '.join(phases)}", probe)


def finish(manifest):
    """Create a pod, and return it once it has ended."""
    apply(manifest)
    name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
    return until_phase(name, "Succeeded", "Failed", namespace=namespace)


def job_of(body):
    return body["metadata"]["annotations"]["sluice.dev/job-id"]


def plain_machine(name, cloud_config, host=None, **settings):
    """A Machine of the Cluster `plain`, with bootstrap data written by hand."""
    selector = {"matchLabels": {"sluice.dev/host": host}} if host else {}
    metadata = {"name": name, "labels": {"test": "e2e"}}
    machine = {
        "clusterName": "plain",
        "bootstrap": {"dataSecretName": name},
        "infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": "SluiceMachine", "name": name},
    }
    core = {"apiVersion": "cluster.x-k8s.io/v1beta2"}
    ours = {"apiVersion": f"{INFRASTRUCTURE}/v1alpha1"}
    reference = {"apiGroup": INFRASTRUCTURE, "kind": "SluiceCluster", "name": "plain"}
    plain = {"metadata": {**metadata, "name": "plain"}}
    apply(
        {**core, **plain, "kind": "Cluster", "spec": {"infrastructureRef": reference}},
        {**ours, **plain, "kind": "SluiceCluster"},
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata,
            "stringData": {"value": cloud_config},
        },
        {
            **ours,
            "kind": "SluiceMachine",
            "metadata": metadata,
            "spec": {"hostSelector": selector, **settings},
        },
        {**core, "kind": "Machine", "metadata": metadata, "spec": machine},
    )


def residue(host):
    """Look for a past owner's traces, independently of Sluice's own verification."""
    return on(
        host,
        """
        ps -eo user=,comm= | grep -E '^lab[12]|slurm|munge|kubelet|containerd|maria' || true
        ls -d /etc/munge/munge.key /etc/slurm/slurmdbd.conf /etc/sluice /opt/sluice \
          /var/lib/sluice/claim /var/lib/sluice/slurm /etc/kubernetes/*.conf \
          /etc/kubernetes/pki /var/lib/kubelet/* /etc/systemd/system/sl[u]* /etc/slurm/*log \
          /etc/systemd/system/multi-user.target.wants/slurm* 2>/dev/null || true
        find /tmp /var/tmp /dev/shm -mindepth 1 ! -name '.*-unix' ! -path '*systemd-private*' \
          ! -name 'admin-*'
        grep -sl Sluice /etc/slurm/*.conf || true
        grep -E 'kubelet|containerd|netns|/data' /proc/mounts /etc/fstab || true
        """,
    )


def admins_losses():
    """Whatever of the admin's is gone or has changed, on the hosts that are on."""
    hosts = [
        name for name in services.names() if name.startswith("host-") and services.running(name)
    ]
    found = {host: on(host, "admin-things check") for host in hosts}
    return {host: lost for host, lost in found.items() if lost}


def container_state(body, index=0):
    return body["status"]["containerStatuses"][index]["state"]


def jobs_named_for(body):
    return slurm(f"squeue -h -t all -n pod-{body['metadata']['uid']} -o %A").split()


def spool_of(body, account="lab1"):
    return layout.SHARED / "sluice" / account / "pods" / body["metadata"]["uid"]


def shell(name, script, **fields):
    return pod(name, "sh", "-c", script, **fields)


def idle(name, **fields):
    """A pod that runs until it is told to stop."""
    return shell(name, "trap exit TERM; sleep 9999 & wait", **fields)


def output_of(manifest):
    """The log of a pod that must succeed."""
    body = finish(manifest)
    log = run("logs", body["metadata"]["name"], "-n", body["metadata"]["namespace"])
    assert body["status"]["phase"] == "Succeeded", (log, body["status"])
    return log


def thing(kind, name, api_version="v1", **fields):
    metadata = {"name": name, "labels": {"test": "e2e"}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def pod_policy(**change):
    patch("slurmcontrolplane", "hpc", {"spec": {"pods": change}})
    wanted = get("slurmcontrolplane", "hpc")["spec"]["pods"]
    until("the policy", lambda: get("slurmbridge", "hpc")["spec"]["pods"] == wanted)


def profile(host):
    return get("host", host)["status"]["profile"]


def profile_labels(node):
    prefix, labels = "profile.sluice.dev/", get("node", node)["metadata"]["labels"]
    return sorted(key.removeprefix(prefix) for key in labels if key.startswith(prefix))


def shows_profile(node, host):
    return profile_labels(node) == profile(host)["labels"] != []


def has_profile_features(host):
    wanted = ["compute", *(f"sluice.{word}" for word in profile(host)["labels"])]
    return sorted(slurm(f"sinfo -h -n {host} -o %f").split(",")) == wanted


@contextlib.contextmanager
def unit_killed(host, unit):
    """Only systemd starts it again. A drop-in keeps it waiting until the block ends."""
    folder, hold = f"/run/systemd/system/{unit}.service.d", f"/run/hold-{unit}"
    wait = f'ExecStartPre=/bin/sh -c "while [ -e {hold} ]; do sleep 0.1; done"'
    drop_in = f"mkdir -p {folder}; printf '[Service]\\n{wait}\\n' >{folder}/00-hold.conf"
    on(host, f"{drop_in}; touch {hold}; systemctl daemon-reload")
    try:
        on(host, f"systemctl kill -s KILL {unit}")
        yield
    finally:
        on(host, f"rm {hold}")
        until(f"{unit} to be back", lambda: on(host, f"systemctl is-active {unit}"))
        on(host, f"rm -r {folder}; systemctl daemon-reload")


@contextlib.contextmanager
def small_disk_full():
    ballast = layout.SMALL_DISK / "ballast"
    with ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
        while os.statvfs(ballast).f_bfree:
            file.write(bytes(1 << 20))
    try:
        yield
    finally:
        ballast.unlink()


def reimage(host, *, stock):
    lab.reimage(host, stock=stock)

    def noticed():
        # A change to the Host brings its next check forward, unless one has just been made.
        run("annotate", "host", host, f"nudge={time.time()}", "--overwrite")
        return condition(get("host", host), "Ready")["reason"] == "HostKeyChanged"

    until("the new host key to be noticed", noticed)
    patch("host", host, {"spec": {"hostKey": None}})
    until_condition("host", host, status="True")
