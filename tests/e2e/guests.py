"""What the tests and the benchmark of real guests share."""

import contextlib
import shlex

from capi_provider.hosts import ordering
from sluice.core.resources.sites import Site
from sluice.lab import commands, hypervisors, layout, network, vms
from sluice.lab.build.guests import IMAGE
from tests.e2e import harness as h

# A guest without KVM shares two cores with the whole lab.
PATIENCE = 400


@contextlib.contextmanager
def site():
    vms.add()
    try:
        yield
    finally:
        delete_all()
        vms.remove()


def machines(**changes):
    """The lab's own settings, but for these."""
    usual = {"goldenImage": False, "bootTimeoutSeconds": 900, **vms.site()["spec"]["machines"]}
    h.patch("site", vms.SITE, {"spec": {"machines": usual | changes}})
    generation = h.get("site", vms.SITE)["metadata"]["generation"]
    h.until_condition("site", vms.SITE, observedGeneration=generation)


def order():
    found = Site.model_validate(h.get("site", vms.SITE))
    host = ordering.new_host(found, found.flavor("small"))
    h.apply(host)
    return host["metadata"]["name"]


def hosts():
    return [host for host in h.items("hosts") if host["spec"].get("site") == vms.SITE]


def delete_all():
    for host in hosts():
        h.run("delete", "host", host["metadata"]["name"], "--ignore-not-found", "--timeout=200s")


def change(name, **instance):
    h.patch("host", name, {"spec": {"instance": instance}})


def until_phase(name, wanted, timeout=PATIENCE):
    def probe():
        body = h.get("host", name)
        assert wanted == "SetAside" or body["status"]["phase"] != "SetAside", h.condition(
            body, "Ready"
        )
        return body["status"]["phase"] == wanted and body

    return h.until(f"Host {name} to be {wanted}", probe, timeout)


def until_on(name, hypervisor):
    def probe():
        return h.get("host", name)["status"]["instance"]["hypervisor"] == hypervisor

    h.until(f"Host {name} to be on {hypervisor}", probe, 120)


def domains(*flags):
    """By hypervisor, from libvirt itself."""
    listed = {n: hypervisors.virsh(n, "list", "--name", *flags) for n in hypervisors.ADDRESSES}
    return {name: text.split() for name, text in listed.items() if text.strip()}


def files():
    found = {n: {p.name for p in hypervisors.pool(n).iterdir()} for n in hypervisors.ADDRESSES}
    return {name: sorted(names - {IMAGE}) for name, names in found.items() if names - {IMAGE}}


def until_nothing_is_left():
    h.until("the hypervisors to be empty", lambda: not domains("--all") and not files())


def on(name, script):
    """As the manager logs in, with the host key that the Host has pinned."""
    spec, known = h.get("host", name)["spec"], hypervisors.FOLDER / "known_hosts"
    known.write_text(f"{spec['address']} {spec['hostKey']}\n")
    login = (f"-oUserKnownHostsFile={known}", f"{spec['user']}@{spec['address']}")
    return ssh(login, shlex.join(["sudo", "sh", "-ec", script]))


def ssh(login, command):
    options = (
        "-F/dev/null",
        "-oStrictHostKeyChecking=yes",
        "-oBatchMode=yes",
        "-i",
        layout.SSH_KEY,
    )
    return commands.run(*network.enter(), "ssh", *options, *login, command, timeout=90).strip()
