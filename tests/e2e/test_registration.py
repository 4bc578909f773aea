"""Hosts come and go by `sluice host`, run with only the rights of the shipped ClusterRole."""

import json
import runpy

import pytest
import typer.testing

from sluice.cli import main
from sluice.core import local_lab
from sluice.core.errors import SluiceError
from sluice.core.kube import kubeconfigs
from sluice.lab import certificates, commands, hosts, kubectl, layout
from tests.e2e import harness as h


@pytest.fixture(scope="module")
def sluice_host(tmp_path_factory):
    """In this process, as starting a dozen more would take longer than the tests do."""
    h.run("create", "serviceaccount", "registrar")
    grant = ["--clusterrole=sluice-host-admin", "--serviceaccount=default:registrar"]
    h.run("create", "rolebinding", "registrar", *grant)
    file = kubeconfig(tmp_path_factory.mktemp("admin"), h.run("create", "token", "registrar"))

    def run(*words):
        argv = ["host", *map(str, words), f"--kubeconfig={file}"]
        done = typer.testing.CliRunner().invoke(main.app, argv, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stderr + done.stdout

    yield run
    h.run("delete", "serviceaccount,rolebinding", "registrar")


@pytest.fixture(scope="module")
def spare(sluice_host):
    """The name and address of a machine that has been taken out of the pool."""
    name = h.free_hosts()[-1]
    index = hosts.index_of(name)
    assert f"-  name: {name}\n" in sluice_host("remove", name, "--dry-run")
    assert sluice_host("remove", name) == f"Removed {name}.\n"
    assert not h.exists("host", name)
    yield name, layout.host_address(index)
    h.run("delete", "host", name, "--ignore-not-found")
    kubectl.apply([hosts.manifest(index)])
    h.until("the Host to be back", lambda: name in h.free_hosts())


def kubeconfig(folder, token):
    server, authority = local_lab.published_server(), certificates.CA.read_text()
    (folder / "kubeconfig").write_text(kubeconfigs.render("lab", server, authority, token.strip()))
    return folder / "kubeconfig"


def test_a_claimed_host_is_not_removed(sluice_host):
    with pytest.raises(SluiceError, match=r"(?s)is claimed by.*Nothing was removed"):
        sluice_host("remove", h.controller())


@pytest.mark.story
def test_discovery_adds_the_fit_machines_of_an_inventory(sluice_host, spare, tmp_path):
    name, address = spare
    with pytest.raises(SluiceError, match="Nothing was added"):
        sluice_host("add", f"admin@{address}", f"admin@{address}:2222")
    (tmp_path / "hosts.yml").write_text(
        f"""
        all:
          vars: {{ansible_user: admin}}
          hosts: {{closed: {{ansible_host: {address}, ansible_port: 2222}}}}
          children:
            rack1: {{hosts: {{"10.77.0.[10:15]": null}}}}
        """
    )
    said = sluice_host("discover", "-i", tmp_path / "hosts.yml", "--site=a", "--verbose")
    assert said.count(" Registered ") == 5 and "Connection refused" in said
    assert f"+  name: {name}\n" in said and said.endswith(f"Added {name}.\n")
    host = h.get("host", name)
    assert host["spec"]["hostKey"] == h.on(name, "cat /etc/ssh/ssh_host_ed25519_key.pub")
    assert host["metadata"]["labels"]["group.sluice.dev/rack1"] == "true"
    assert "sluice.dev/hold" not in host["metadata"].get("annotations", {})
    assert host["status"]["phase"] == "Available"
    sluice_host("remove", name)


@pytest.fixture
def invitation(sluice_host, spare, tmp_path):
    """For a key that the machine does not let in yet."""
    name, file = spare[0], tmp_path / "join.py"
    commands.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    terms = ["-o", file, "--user=admin", "--key-secret=fresh", "--identity", tmp_path / "key"]
    assert "(not shown)" in sluice_host("invite", name, *terms, "--dry-run")
    said = sluice_host("invite", name, "other", *terms, "--verbose")
    program = file.read_text()
    file.write_text(program.rpartition("sys.exit(")[0])
    found = runpy.run_path(file)["INVITATION"]
    assert found["token"] not in said
    (layout.SHARED / "join.py").write_text(program)
    yield found
    (layout.SHARED / "join.py").unlink()
    h.on(name, "sed -i /sluice-join-/d ~admin/.ssh/authorized_keys")
    h.run(
        "delete",
        "secret/fresh",
        f"serviceaccount/{found['name']}",
        "hostrequests/other",
        f"hostrequests/{name}",
        "--ignore-not-found",
    )


@pytest.mark.story
def test_a_machine_asks_to_join_and_can_do_nothing_more(sluice_host, spare, invitation, tmp_path):
    name, address = spare
    join, keys = "python3 -I -S - </shared/join.py", "grep -c . ~admin/.ssh/authorized_keys"
    said = h.on(
        name,
        f"""{join} --dry-run; {keys}
        ! {join} --name uninvited 2>&1
        ! {join} --address 'not one' 2>&1; {keys}
        {join}; {join}; {keys}""",
    )
    assert [line for line in said.splitlines() if line.isdigit()] == ["1", "1", "2"]
    assert "not for uninvited" in said and "spec.address" in said
    approval = said.splitlines()[-2].split()[2:]
    assert not h.exists("host", name)
    assert f"Pending   admin@{address}   {approval[-1]}" in sluice_host("requests")

    guest = [kubectl.PROGRAM, f"--kubeconfig={kubeconfig(tmp_path, invitation['token'])}"]
    guest.append(f"--cache-dir={layout.STATE}/kubectl-cache")
    request = h.get("hostrequest", name)
    other = {**request, "metadata": {"name": "other", "finalizers": ["a.b/c"]}}
    decided = '--patch={"status": {"conditions": [{"type": "Approved", "status": "True"}]}}'
    for words, stdin, refusal in (
        (["get", "hosts"], None, "Forbidden"),
        (["get", "secret", "fresh"], None, "Forbidden"),
        (["delete", "hostrequest", name], None, "Forbidden"),
        (
            ["patch", "hostrequest", name, "--subresource=status", "--type=merge", decided],
            None,
            "Forbidden",
        ),
        (["label", "hostrequest", name, "a=b"], None, "cannot be changed"),
        (["apply", "--server-side", "-f-"], json.dumps(other), "no other metadata"),
    ):
        with pytest.raises(SluiceError, match=refusal):
            commands.run(*guest, *words, stdin=stdin)
    with pytest.raises(SluiceError, match="cannot be changed"):
        h.patch("hostrequest", name, {"spec": {"port": 23}})

    h.on(name, f"{join} --name other --port 2222")
    with pytest.raises(SluiceError, match=r"(?s)manager cannot use other.*Every change was undone"):
        sluice_host("approve", "other")
    sluice_host("deny", "other")
    assert "+  name: " in sluice_host(*approval, "--dry-run") and not h.exists("host", name)
    assert sluice_host(*approval, "--label=rack=2") == f"Added {name}.\n"
    host = h.get("host", name)
    assert (host["status"]["phase"], host["metadata"]["labels"]["rack"]) == ("Available", "2")
    assert host["spec"]["sshKeySecretRef"]["name"] == "fresh"
    assert h.on(name, join) == f"{name} is approved." and not h.exists("host", "other")
