"""The agent's journal, and its view of files, processes and rules, on a temporary tree."""

import dataclasses
import itertools
import json
import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_provider.hosts import playbooks
from sluice.agent import (
    bootstrapping,
    facts,
    kubernetes,
    pod_network,
    scratch,
    slurm,
    system,
    traces,
)
from sluice.agent.baseline import Baseline
from sluice.agent.changes import Journal

WRITES = st.tuples(
    st.sampled_from(["old", "new", "deep/er/new"]),
    st.sampled_from([b"", b"x", b"original", b"line\n"]),
    st.booleans(),
)
ME = {os.getuid()}
folders = itertools.count()


def tree(root):
    return {p: (p.stat().st_mode, p.is_file() and p.read_bytes()) for p in root.rglob("*")}


def remove(found):
    names = []
    for trace in found:
        trace.remove()
        names.append(trace.name)
    return names


def baseline(*entries, time=0):
    nothing = frozenset()
    return Baseline({}, nothing, nothing, frozenset(map(str, entries)), time=time)


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


@pytest.fixture
def fake_mounts(monkeypatch):
    """The mount table, which starts with one local disk."""
    table = [system.Mount("/", "ext4", "8:1")]
    monkeypatch.setattr(system, "mounts", lambda: table)
    return table


@pytest.fixture
def journal(tmp_path, fake_mounts):
    (tmp_path / "notes").mkdir()
    return Journal(tmp_path / "notes")


@given(
    st.lists(WRITES, max_size=6), st.sampled_from([b"", b"original", b"original\n"]), st.booleans()
)
def test_undo_restores_the_tree_even_in_a_later_process(
    tmp_path, fake_mounts, writes, original, sealed
):
    root, notes = (tmp_path / str(next(folders)) for _ in range(2))
    root.mkdir(), notes.mkdir()
    (root / "old").write_bytes(original)
    before, journal = tree(root), Journal(notes)
    for name, data, append in writes:
        journal.write(root / name, data, 0o600, append=append)
    if sealed:
        journal.seal()
    remove(Journal(notes).traces())
    assert tree(root) == before
    # Cleaning may be retried.
    assert list(Journal(notes).traces()) == Journal(notes).left() == []


def test_a_file_that_somebody_changed_after_the_bootstrap_stays(tmp_path, journal):
    file = tmp_path / "motd"
    file.write_text("original")
    journal.write(file, b"the claim's", 0o644)
    journal.seal()
    file.write_text("the admin's")
    assert remove(journal.traces()) == [] and file.read_text() == "the admin's"
    ((path, cause, backup),) = journal.left()
    assert (path, backup.read_text()) == (str(file), "original") and "somebody else" in cause


@pytest.mark.parametrize("original", [None, "first\n"])
@pytest.mark.parametrize("by_cloud_init", [False, True])
def test_an_added_key_is_cut_out_of_a_file_that_has_grown_since(
    tmp_path, journal, original, by_cloud_init
):
    file = tmp_path / "authorized_keys"
    if original:
        file.write_text(original)
    if by_cloud_init:
        journal.expect(file, append=True)
        file.write_text(f"{original or ''}claim\n")
    else:
        journal.write(file, b"claim\n", 0o600, append=True)
    journal.seal()
    file.write_text(f"{file.read_text()}admin\n")
    remove(journal.traces())
    assert file.read_text() == f"{original or ''}admin\n"


def test_a_key_goes_although_somebody_has_changed_its_mode(tmp_path, journal):
    file = tmp_path / "key"
    file.write_text("original")
    journal.write(file, b"the claim's", 0o400)
    journal.seal()
    file.chmod(0o600)
    assert remove(journal.traces()) == [f"change to {file}"] and file.read_text() == "original"


def test_undo_follows_no_link_that_has_taken_a_folders_place(tmp_path, journal):
    make(tmp_path, "elsewhere/file", "home/other")
    journal.write(tmp_path / "home/file", b"x", 0o644)
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").symlink_to("elsewhere")
    assert remove(journal.traces()) == [] and (tmp_path / "elsewhere/file").exists()
    with pytest.raises(NotADirectoryError):
        traces.file(tmp_path / "home/file").remove()


@pytest.mark.parametrize("released", [False, True])
def test_of_slurms_files_only_those_that_the_bridge_wrote_go(
    tmp_path, journal, monkeypatch, released
):
    """With `released`, the journal is as 961c537 wrote it: it has no digests."""
    folder = tmp_path / "slurm"
    monkeypatch.setattr(slurm, "_CONFIGURATION", folder)
    monkeypatch.setattr(slurm, "_MUNGE_KEY", folder / "munge.key")
    make(folder, "cgroup.conf")
    slurm.watch(journal)
    make(folder, "munge.key")
    journal.seal()
    if released:
        notes = tmp_path / "notes/changes.json"
        entries = json.loads(notes.read_text())
        notes.write_text(
            json.dumps([{k: e[k] for k in ("kind", "path", "backup")} for e in entries])
        )
        journal = Journal(notes.parent)
    written = {"slurmdbd.conf": "StoragePass=x", "cgroup.conf": "Include", "slurm.conf": "ours"}
    for name, text in {**written, ".sluice-good.json": json.dumps({"files": written})}.items():
        (folder / name).write_text(text)
    (folder / "slurm.conf").write_text("pushed by configuration management")
    slurm.settle(journal, is_slurm=True)
    remove(journal.traces())
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "cgroup.conf": "cgroup.conf",
        "slurm.conf": "pushed by configuration management",
    }


@pytest.mark.parametrize("kind", ["virtiofs", "gfs2", "ocfs2", "afs", "dvs", "fuse", "nfs", "new"])
def test_only_known_file_systems_count_as_local(fake_mounts, kind):
    fake_mounts.append(system.Mount("/site", kind))
    assert system.is_shared("/site/x") and not system.is_shared("/sites")


@pytest.mark.parametrize(
    ("mount", "plan", "cause"),
    [
        ("/etc/slurm", {"files": [{"path": "/etc/slurm/prolog"}]}, "/etc/slurm/prolog is on"),
        ("/nfs", {"users": [{"name": "no-such", "home": "/nfs/a", "keys": ["k"]}]}, "/nfs/a is on"),
        ("/etc/munge", {"files": [{"path": "/etc/sluice/slurm/a"}]}, "keys in /etc/munge"),
        ("/var/lib/kubelet", {"files": [{"path": "/run/kubeadm/a"}]}, "keys in /var/lib/kubelet"),
    ],
)
def test_a_bootstrap_that_could_not_be_undone_is_refused(
    fake_mounts, monkeypatch, mount, plan, cause
):
    monkeypatch.setattr(facts, "schedulers", list)
    plan = {"files": [], "users": [], "mounts": [], **plan}
    assert bootstrapping._objection(plan) == ""
    fake_mounts.append(system.Mount(mount, "nfs4"))
    assert cause in bootstrapping._objection(plan)


def test_removal_never_reaches_through_a_mount_or_a_link(tmp_path, fake_mounts):
    data = tmp_path / "scratch/volume/data"
    data.mkdir(parents=True)
    (tmp_path / "link").symlink_to(data.parent)
    fake_mounts.append(system.Mount(str(data.parent), "nfs"))
    remove([traces.file(tmp_path / "link"), traces.file(tmp_path / "scratch")])
    assert data.exists() and not (tmp_path / "link").exists()


def test_scratch_files_go_only_if_they_are_new_and_an_accounts(tmp_path, fake_mounts, monkeypatch):
    monkeypatch.setattr(scratch, "FOLDERS", (str(tmp_path),))
    make(tmp_path, "old", "job/out", "job/volume/data", "core")
    fake_mounts.append(system.Mount(str(tmp_path / "job/volume"), "nfs"))
    before = baseline(tmp_path / "old")
    assert list(scratch.files({os.getuid() + 1}, before)) == []
    assert remove(scratch.files(ME, before)) == [
        f"file {tmp_path}/{n}" for n in ("core", "job/out")
    ]


def test_an_account_that_also_runs_a_service_keeps_its_temporary_files(
    tmp_path, fake_mounts, monkeypatch
):
    for name in ("FOLDERS", "_TEMPORARY"):
        monkeypatch.setattr(scratch, name, (str(tmp_path),))
    make(tmp_path, "PostgreSQL.1")
    assert len(list(scratch.files(ME, baseline()))) == 1
    assert list(scratch.files(ME, baseline(), serving=ME)) == []


@pytest.mark.parametrize("how", ["link", "bind", "bind of a whole disk", "lustre"])
def test_a_scratch_folder_that_is_really_another_is_not_searched(
    tmp_path, fake_mounts, monkeypatch, how
):
    folder = tmp_path / "tmp"
    monkeypatch.setattr(scratch, "FOLDERS", (str(folder),))
    make(tmp_path, "scratch/results")
    if how == "link":
        folder.symlink_to("scratch")
    else:
        make(folder, "results")
        assert len(list(scratch.files(ME, baseline()))) == 1
    fake_mounts += {
        "bind": [system.Mount(str(folder), "ext4", "8:1", "/scratch")],
        "bind of a whole disk": [system.Mount(p, "xfs", "8:2") for p in ("/scratch", str(folder))],
        "lustre": [system.Mount(str(folder), "lustre")],
    }.get(how, [])
    assert list(scratch.files(ME, baseline())) == [] and scratch.obstacle(str(folder))


def test_keys_go_from_a_folder_that_is_older_than_the_claim(tmp_path, fake_mounts):
    make(tmp_path, "pki/older.crt")
    began = (tmp_path / "pki/older.crt").stat().st_ctime + 0.001
    while (
        not (tmp_path / "pki/ca.crt").exists() or (tmp_path / "pki/ca.crt").stat().st_ctime < began
    ):
        make(tmp_path, "pki/ca.crt")
    make(tmp_path, "pki/etcd/peer.key")
    found = baseline(tmp_path / "pki", time=began).written_since(str(tmp_path))
    assert list(found) == [tmp_path / "pki/ca.crt", tmp_path / "pki/etcd"]


def test_a_folder_that_a_released_survey_missed_is_judged_by_its_dates(tmp_path, fake_mounts):
    make(tmp_path, "10-flannel.conflist")
    began = (tmp_path / "10-flannel.conflist").stat().st_ctime + 1
    assert list(baseline(time=began).written_since(str(tmp_path))) == []


def test_the_accounting_database_is_kept(tmp_path, fake_mounts, monkeypatch):
    state = tmp_path / "state"
    for name, value in {"STATE": state, "FOLDERS": [str(state)], "_OWN": [str(state)]}.items():
        monkeypatch.setattr(slurm, name, value)
    monkeypatch.setattr(slurm.claims, "KEPT", tmp_path / "kept")
    make(state, "mariadb/ibdata1", "backups/dump", "slurmctld/job_state")
    remove(slurm.files("abc", baseline()))
    assert not state.exists()
    assert (tmp_path / "kept/abc/mariadb/ibdata1").read_text() == "mariadb/ibdata1"
    assert (tmp_path / "kept/abc/backups/dump").exists()


@pytest.mark.parametrize(
    ("program", "shown"),
    [("slurmd", "slurmd"), ("slurmstepd", "slurmstepd"), ("k3s-agent", "k3s"), ("rke2", "rke2")],
)
def test_a_scheduler_counts_wherever_its_files_are(tmp_path, monkeypatch, program, shown):
    monkeypatch.setattr(facts, "_FAILING_SECONDS", 0)
    (tmp_path / program).symlink_to(shutil.which("sh"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([tmp_path / program, "-c", "echo; read x"], **pipes) as fake:
        fake.stdout.readline()
        assert facts.scan()[fake.pid] == shown and shown in facts.schedulers()


def test_a_daemon_that_fails_as_it_starts_does_not_count():
    with subprocess.Popen(["true"]) as ended:
        pass
    assert facts.lasting({ended.pid: "kubelet"}) == {}


@pytest.mark.parametrize(
    ("cgroups", "units"),
    [
        ("0::/system.slice/system-osd.slice/osd@3.service", ["system-osd.slice", "osd@3.service"]),
        ("1:name=systemd:/system.slice/slurmd.service\n0::/", ["slurmd.service"]),
        ("1:name=systemd:/\n0::/system.slice/slurmd.service", ["slurmd.service"]),
    ],
)
def test_a_process_knows_its_units(cgroups, units):
    assert system.Process(1, 0, "0", 0, "x", "", cgroups).units == ["system.slice", *units]


def test_dockers_containers_are_not_kubernetes():
    def shim(namespace):
        command = f"containerd-shim-runc-v2 -namespace {namespace} -id a"
        return system.Process(9, 1, "0", 0, "containerd-shim", command, "0::/containerd.service")

    assert kubernetes.holds_pod(shim("k8s.io")) and not kubernetes.holds_pod(shim("moby"))


def test_a_cnis_settings_and_interfaces_go_and_the_admins_stay(tmp_path, fake_mounts, monkeypatch):
    monkeypatch.setattr(pod_network, "_SETTINGS", str(tmp_path / "net.d"))
    monkeypatch.setattr(pod_network, "_STATE", str(tmp_path / "state"))
    monkeypatch.setattr(pod_network, "_rules", lambda doomed: ())
    older, newer = ["eth0", "flannel.7"], ["docker0", "vxlan.calico"]
    monkeypatch.setattr(pod_network, "interfaces", lambda: older + newer)
    make(tmp_path / "net.d", "10-flannel.conflist", "87-podman.conflist", "calico-kubeconfig")
    before = baseline(tmp_path / "net.d/10-flannel.conflist")
    found = pod_network.state(dataclasses.replace(before, interfaces=frozenset(older)))
    assert [trace.name for trace in found] == [
        "interface vxlan.calico",
        f"file {tmp_path}/net.d/calico-kubeconfig",
    ]


CHAINS = st.sampled_from(["INPUT", "DOCKER", "MY-KUBE-1", "KUBE-SERVICES", "KUBE-SVC-A", "cali-x"])


@given(st.lists(st.tuples(CHAINS, st.sampled_from(["", '--comment "a -j KUBE-SVC-A" ']), CHAINS)))
def test_only_kubernetes_chains_and_the_jumps_to_them_are_removed(rules):
    chains = sorted({name for chain, _, target in rules for name in (chain, target)})
    lines = [f"-A {chain} {match}-j {target}" for chain, match, target in rules]
    saved = "\n".join(["*nat", *(f":{name} - [0:0]" for name in chains), *lines, "COMMIT\n"])
    for verb, _, rest in (
        line.partition(" ")
        for line in pod_network.without_chains(saved, re.compile(pod_network._CHAINS)).splitlines()
    ):
        if verb == "-D":
            lines.remove(f"-A {rest}")
        elif verb == "-F":
            lines = [line for line in lines if line.split()[1] != rest]
        elif verb == "-X":
            assert not any(line.endswith(f" {rest}") for line in lines)
            chains.remove(rest)
    admins = {"INPUT", "DOCKER", "MY-KUBE-1"}
    assert set(chains) <= admins
    assert lines == [f"-A {c} {match}-j {to}" for c, match, to in rules if {c, to} <= admins]


def test_a_users_file_name_stays_one_line_of_text():
    assert playbooks.printable("file /tmp/a\n\x1b[2J\udcff é") == "file /tmp/a\\n\\x1b[2J\\udcff é"
