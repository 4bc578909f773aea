"""What the tests drive the strict site with."""

import contextlib
import shlex

from sluice.lab import commands, layout, network
from sluice.lab.strict import logins, site
from tests.e2e import harness as h

LOGIN, NODES = logins.LOGIN, site.NODES
code, sign = logins.code, logins.sign
# With these, ssh asks the person's token and not a terminal.
ASKPASS = {"SSH_ASKPASS": str(logins.ASKPASS), "SSH_ASKPASS_REQUIRE": "force"}


def on(host, script, user=logins.ROBOT, timeout=60):
    """Run a script in a login shell, by way of the admin, so that it needs no second factor."""
    remote = shlex.join(["sudo", "-H", "-u", user, "bash", "-lc", f"set -e; cd; {script}"])
    return commands.run(*site.as_admin(host), f"cd /; {remote}", timeout=timeout).strip()


def slurm(script, user=logins.ROBOT, timeout=60):
    return on(LOGIN, script, user, timeout)


def ssh(alias, *words, env=None):
    """As from a person's own machine, to `strict`, `strict-certificate` or `strict-robot`."""
    argv = [*network.enter(), "ssh", "-F", logins.SSH_CONFIG, alias, *words]
    return commands.run("setsid", "--wait", *argv, env=env, timeout=60).strip()


def where(bridge):
    return {"runtimeClassName": "slurm", "nodeSelector": {"sluice.dev/bridge": bridge}}


@contextlib.contextmanager
def attached(name, pods=None, **ssh):
    """A SlurmBridge of the robot's, written by hand. `pods` and `ssh` add to its spec."""
    key = {"ssh-privatekey": logins.key(logins.ROBOT).read_text()}
    hop = {
        "address": logins.ADDRESS,
        "user": logins.ROBOT,
        "hostKey": " ".join(logins.KNOWN_HOSTS.read_text().split()[1:3]),
    }
    policy = {"accounts": {"*": logins.ROBOT}, "spoolDir": "/scratch/robot/spool"}
    policy["runtime"] = {"modules": ["apptainer"]}
    access = {"hops": [hop], "keySecretRef": {"name": f"{name}-key"}, **ssh}
    spec = {"ssh": access, "pods": policy | (pods or {}), "onlyWhenSelected": True}
    slurm("mkdir -p /scratch/robot/spool")
    h.apply(
        h.thing("Secret", f"{name}-key", stringData=key),
        h.thing("SlurmBridge", name, "sluice.dev/v1alpha1", spec=spec),
    )
    try:
        h.until_condition("slurmbridge", name, status="True", timeout=45)
        yield where(name)
    finally:
        detach(name)
        h.run("delete", "secret", f"{name}-key")


def detach(name):
    """With its pods."""
    for pod in h.items("pods", "--all-namespaces"):
        if pod["spec"].get("nodeSelector", {}).get("sluice.dev/bridge") == name:
            metadata = pod["metadata"]
            words = (metadata["name"], "-n", metadata["namespace"], "--ignore-not-found")
            h.run("delete", "pod", *words, "--wait=false", "--grace-period=1")
    h.run("delete", "slurmbridge", name, "--ignore-not-found", "--timeout=60s")


@contextlib.contextmanager
def rejecting(*options):
    """Have job_submit.lua reject these options, in place of the usual ones."""
    usual = (layout.DATA / "strict/etc/slurm/rejected").read_text().split()
    slurm(f"echo {shlex.join(options)} >/etc/slurm/rejected", "root")
    try:
        yield
    finally:
        slurm(f"echo {shlex.join(usual)} >/etc/slurm/rejected", "root")


@contextlib.contextmanager
def configured(*lines, changing=("", "")):
    """With these lines at the end of slurm.conf, where a setting replaces an earlier one."""

    def configure(text):
        for host in (*NODES, LOGIN):
            on(host, f"printf %s {shlex.quote(text)} >/etc/slurm/slurm.conf", "root")
        slurm("scontrol reconfigure", "root")
        site.add()

    usual = (layout.DATA / "strict/etc/slurm/slurm.conf").read_text()
    try:
        configure(usual.replace(*changing) + "".join(f"{line}\n" for line in lines))
        yield
    finally:
        configure(usual)
