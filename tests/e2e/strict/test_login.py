"""The ways in to the strict site: a person with a code, and certificates that run out."""

import base64
import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest
import yaml

from sluice.core import local_lab, shipped
from sluice.doctor import installation
from sluice.lab import commands, layout, scratch, services
from sluice.lab.strict import logins
from tests.e2e import harness as h
from tests.e2e import management
from tests.e2e.strict import centre

CUT_SECONDS = int(os.environ.get("SLUICE_TEST_CUT_SECONDS", 600))
FLAGS = ("--module=apptainer", "--proxy=http://proxy:3128", "--image=lab.test/busybox:1")
# A ProxyCommand into the lab's network.
PIPE = """
import os, socket, sys, threading
link = socket.create_connection((sys.argv[1], sys.argv[2]))
def send():
    while data := os.read(0, 65536):
        link.sendall(data)
    os._exit(0)
threading.Thread(target=send, daemon=True).start()
while data := link.recv(65536):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
"""


class Laptop:
    """Runs `sluice attach` as a person whose token answers each prompt."""

    def __init__(self, folder):
        self._folder, self._processes = folder, []
        (folder / "prompts").touch()
        (folder / "askpass").write_text(f"#!/bin/sh\necho >>{folder}/prompts; {logins.ASKPASS}\n")
        (folder / "askpass").chmod(0o755)

    @property
    def prompts(self):
        return len((self._folder / "prompts").read_text())

    def start(self, *words):
        file = self._folder / f"output-{len(self._processes)}"
        env = os.environ | management.environment() | centre.ASKPASS
        with file.open("w") as output:
            process = subprocess.Popen(
                [h.SLUICE, "attach", *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env | {"SSH_ASKPASS": str(self._folder / "askpass")},
                start_new_session=True,
            )
        process.said = file.read_text
        self._processes.append(process)
        return process

    def attach(self, *words):
        process = self.start(*words)
        h.until("the login", lambda: "Leave this" in process.said() or process.poll() is not None)
        assert process.poll() is None, process.said()
        return process

    def run(self, *words):
        process = self.start(*words)
        return process.wait(120), process.said()

    def close(self):
        for process in self._processes:
            process.terminate()
            process.wait(60)
            print(process.said())


@pytest.fixture
def laptop(tmp_path):
    with contextlib.closing(Laptop(tmp_path)) as opened:
        yield opened


@pytest.fixture
def name(request, laptop):
    """Of a SlurmBridge, which goes before the laptop does."""
    yield (name := re.sub("[^a-z]+", "-", request.node.name)[5:30].strip("-"))
    if (
        h.exists("slurmbridge", name)
        and h.condition(h.get("slurmbridge", name), "Ready").get("reason") != "Connected"
    ):
        # The test has failed with nobody logged in.
        h.patch("slurmbridge", name, {"metadata": {"finalizers": None}})
        h.run("delete", "slurmbridge", name, "--wait=false")
    centre.detach(name)


def cut_login():
    """As a site does when a login has lasted too long."""
    sessions = centre.slurm("pgrep -u ada sshd", "root").split()
    centre.slurm(f"kill {' '.join(sessions)}", "root")


def advised_words(name):
    lapse = h.until_condition("slurmbridge", name, reason="LoginNeeded")["message"]
    return shlex.split(re.search("must run `sluice attach (.*)`", lapse)[1])


def files_of_ada():
    return set(centre.slurm("find /users/ada /scratch/ada -maxdepth 3", "ada").split())


def test_a_person_gives_one_code_and_returns_after_a_lapse(laptop, name):
    first = laptop.attach("strict", f"--name={name}", *FLAGS)
    for words in ("wants a person", "log     Hello", "LimitedRuntime", "and succeeded"):
        assert words in first.said()
    assert laptop.prompts == 1 and not h.exists("secret", f"{name}-ssh")
    cut_login()
    assert first.wait(30) == 1 and "The login has ended" in first.said()
    h.apply(h.pod("waits", "echo", "back", spec=centre.where(name)))
    words = advised_words(name)
    h.until("the advice", lambda: shlex.join(words) in str(h.get("pod", "waits")["status"]))
    code, said = laptop.run("strict-robot", f"--name={name}", "--foreground")
    assert code == 1 and "is not this account's" in said
    laptop.attach(*words)
    pod = h.until_phase("waits", "Succeeded")
    assert h.run("logs", "waits") == "back\n" and laptop.prompts == 2
    assert installation.outlasts_outage(pod["spec"]["tolerations"])
    door = f"/api/v1/nodes/{pod['spec']['nodeName']}/proxy/sessions/default/{name}"
    with pytest.raises(h.SluiceError, match="Conflict"):
        h.run("get", "--raw", door)


@pytest.mark.slow
def test_a_restart_of_the_virtual_kubelet_needs_no_code_and_a_later_login_takes_over(laptop, name):
    first = laptop.attach("strict", f"--name={name}", "--wait=0", *FLAGS)
    h.apply(h.idle("stays", spec=centre.where(name)))
    h.until_phase("stays", "Running")
    services.kill("vkubelet")
    services.resume("vkubelet")
    assert h.output_of(h.pod("after", "echo", "here", spec=centre.where(name))) == "here\n"
    assert h.run("exec", "stays", "--", "echo", "still") == "still\n" and laptop.prompts == 1
    second = laptop.attach("strict", "--wait=0")
    assert first.wait(30) == 1 and "has taken over" in first.said()
    centre.detach(name)
    assert second.wait(30) == 0 and "has been deleted" in second.said()


@pytest.mark.slow
def test_a_check_fails_with_its_pod_and_leaves_nothing(laptop):
    before = files_of_ada()
    code, said = laptop.run("strict", "--check", *FLAGS, "--image=lab.test/absent:1")
    assert code == 1 and "The pod has failed. ErrImagePull" in said
    centre.slurm("scontrol update partitionname=short state=down", "root")
    try:
        code, said = laptop.run("strict", "--check", *FLAGS, "--wait=8")
    finally:
        centre.slurm("scontrol update partitionname=short state=up", "root")
    assert code == 1 and "has not passed" in said and "succeeded" not in said
    assert "sluice-check" not in h.run("get", "slurmbridges,pods,nodes,secrets", "--output=name")
    assert files_of_ada() <= before and centre.slurm("squeue -h --me", "ada") == ""


@pytest.mark.slow
def test_a_certificate_with_a_forced_command_is_renewed_in_the_secret(laptop, name):
    def renew(seconds):
        text = centre.sign(seconds, "clear", "force-command=sh").read_bytes()
        data = {"key-0-cert.pub": base64.b64encode(text).decode()}
        h.patch("secret", f"{name}-ssh", {"data": data})

    def log_lines():
        return centre.slurm("journalctl -u ssh | grep -c ' ada '", "root")

    def session():
        return centre.slurm("pgrep -u ada sshd", "root")

    centre.sign(60, "clear", "force-command=sh")
    code, said = laptop.run("strict-certificate", "--unattended", f"--name={name}", *FLAGS)
    assert code == 0 and "and succeeded" in said
    live = session()
    renew(-1)
    h.run("annotate", "slurmbridge", name, "test=look")
    assert h.output_of(h.pod("renewed", "echo", "on", spec=centre.where(name))) == "on\n"
    assert session() == live
    cut_login()
    before = log_lines()
    lapse = h.until_condition("slurmbridge", name, reason="CertificateExpired")["message"]
    assert f"key-0-cert.pub in Secret default/{name}-ssh" in lapse and log_lines() == before
    renew(600)
    h.until_condition("slurmbridge", name, status="True", timeout=30)
    assert laptop.prompts == 0


@pytest.mark.slow
def test_a_host_authority_and_a_key_with_a_forced_command(laptop, name, tmp_path):
    (host := tmp_path / "host.pub").write_text(logins.KNOWN_HOSTS.read_text().split(" ", 1)[1])
    commands.run("ssh-keygen", "-qhs", logins.AUTHORITY, "-Ilogin", "-n", logins.ADDRESS, host)
    authority = logins.AUTHORITY.with_suffix(".pub").read_text()
    (tmp_path / "known").write_text(f"@cert-authority * {authority}")
    config = f"UserKnownHostsFile {tmp_path}/known\nInclude {logins.SSH_CONFIG}\n"
    (tmp_path / "config").write_text(config)
    drop_in, keys = "/etc/ssh/sshd_config.d/00-test.conf", "~/.ssh/authorized_keys"
    words = ("strict-robot", "-F", tmp_path / "config", f"--name={name}", "--wait=0")
    code, said = laptop.run(*words)
    assert code == 1 and "offers the host key" in said
    with contextlib.ExitStack() as undo:
        undo.callback(centre.slurm, f"rm /run/host.pub {drop_in}; systemctl reload ssh", "root")
        setting = f"echo HostCertificate /run/host.pub >{drop_in}; systemctl reload ssh"
        certificate = (tmp_path / "host-cert.pub").read_text()
        centre.slurm(f"echo '{certificate}' >/run/host.pub; {setting}", "root")
        undo.callback(centre.slurm, f"sed -i 's/^restrict[^ ]* //' {keys}")
        centre.slurm(f"""sed -i 's/^/restrict,command="sh" /' {keys}""")
        code, said = laptop.run(*words)
        assert code == 0 and "Connected" in said
    (hop,) = h.get("slurmbridge", name)["spec"]["ssh"]["hops"]
    assert "hostKey" not in hop and hop["hostAuthorities"][0] in authority


@pytest.mark.slow
def test_one_command_gets_from_a_bare_api_server_to_a_log(laptop, tmp_path):
    (tmp_path / "pipe.py").write_text(PIPE)
    proxy = f"nsenter --net={local_lab.NETWORK} {sys.executable} {tmp_path}/pipe.py %h %p"
    (tmp_path / "config").write_text(f"ProxyCommand {proxy}\nInclude {logins.SSH_CONFIG}\n")
    words = ("strict", "-F", tmp_path / "config", "--name=alone", *FLAGS)
    kinds = "crds,runtimeclasses,nodes,pods,secrets,csr,mutatingwebhookconfigurations"
    with scratch.control_plane() as bare, management.at(bare.kubeconfig):
        # It has no controller manager, which would make this.
        h.apply(h.thing("ServiceAccount", "default"))
        code, said = laptop.run(*words, "--check")
        assert code == 0 and "log     Hello" in said
        h.until("nothing to be left", lambda: not h.run("get", kinds, "--output=name"))
        first = laptop.attach(*words)
        assert "Installed the RuntimeClass" in first.said() and "log     Hello" in first.said()
        first.send_signal(signal.SIGINT)
        assert first.wait(30) == 0
        second = laptop.attach(*advised_words("alone"))
        h.apply(h.thing("Namespace", "sluice-system"))
        h.apply(*yaml.safe_load_all((shipped.CONFIG / "deployments/vkubelet.yaml").read_text()))
        h.until("it to give way", lambda: "takes over" in second.said())
        third = laptop.start(*words)
        h.until("the SlurmBridge", lambda: "Wrote" in third.said())
        assert "runs in this command" not in third.said()
        third.terminate()
        assert laptop.prompts == 4 and third.wait(30) == 0


@pytest.mark.slow
@pytest.mark.timeout(CUT_SECONDS + 420)
def test_fifty_pods_queue_run_and_end_while_the_login_is_cut(laptop, name):
    gate, runs = layout.SHARED / "login-gate", layout.SHARED / "login-runs"
    runs.mkdir()
    runs.chmod(0o777)
    spec = centre.where(name) | {"volumes": [{"name": "g", "hostPath": {"path": "/shared"}}]}
    fields = {"volumeMounts": [{"name": "g", "mountPath": "/g"}], "spec": spec}
    fields["resources"] = {"requests": {"cpu": "4"}}

    def pod(n):
        wait = f"until [ -e /g/{gate.name} ]; do sleep 1; done"
        script = f"{wait}; echo ran >>/g/{runs.name}/{n}; echo {n}; exit {n % 5}"
        return h.shell(f"cut-{n}", script, **fields)

    def pods():
        return {
            x["metadata"]["name"]: x
            for x in h.items("pods")
            if x["spec"].get("volumes") and x["metadata"]["name"].startswith("cut-")
        }

    def jobs():
        return centre.slurm("squeue -h -r --me -t all -o %T", "ada").split()

    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, ["rm", "-rf", gate, runs])
        stack.enter_context(centre.configured("MinJobAge=2"))
        laptop.attach("strict", f"--name={name}", *FLAGS)
        h.patch("slurmbridge", name, {"spec": {"pods": {"sharedPaths": [{"path": "/shared"}]}}})
        h.apply(*map(pod, range(50)))
        before = h.until("50 jobs", lambda: {k: h.job_of(x) for k, x in pods().items()})
        assert len(before) == 50 and "PENDING" in jobs()
        cut_login()
        began, words = time.monotonic(), advised_words(name)
        h.until(
            "a queued pod to be told",
            lambda: any(h.event_messages(k, "LoginNeeded") for k in before),
        )
        h.apply(pod(50))
        gate.touch()
        h.until("Slurm to forget every job", lambda: not jobs(), 300)
        h.until("the cut to end", lambda: time.monotonic() > began + CUT_SECONDS, CUT_SECONDS + 9)
        assert {x["status"]["phase"] for x in pods().values()} <= {"Pending", "Running"}
        laptop.attach(*words)
        for n in range(51):
            ended = h.until_phase(f"cut-{n}", "Succeeded", "Failed")
            assert ended["status"]["phase"] == ("Failed" if n % 5 else "Succeeded")
            assert h.container_state(ended)["terminated"]["exitCode"] == n % 5
            assert h.job_of(ended) == before.get(f"cut-{n}", h.job_of(ended))
            assert h.run("logs", f"cut-{n}") == f"{n}\n" and (runs / str(n)).read_text() == "ran\n"
        listed = centre.slurm("sacct -nXP -o jobname", "ada").split()
        assert all(listed.count(f"pod-{x['metadata']['uid']}") == 1 for x in pods().values())
