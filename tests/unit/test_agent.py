"""The agent's undo journal and its view of scratch folders, on a temporary tree."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from capi_provider.agent import footprint, system
from capi_provider.agent.changes import Journal

WRITES = st.tuples(
    st.sampled_from(["old", "new", "deep/er/new"]),
    st.sampled_from([b"", b"x", b"original", b"line\n"]),
    st.booleans(),
)
folders = itertools.count()


def tree(root):
    return {p: (p.stat().st_mode, p.is_file() and p.read_bytes()) for p in root.rglob("*")}


@given(st.lists(WRITES, max_size=6), st.sampled_from([b"", b"original", b"original\n"]))
def test_undo_restores_the_tree_even_in_a_later_process(tmp_path, writes, original):
    root, notes = (tmp_path / str(next(folders)) for _ in range(2))
    root.mkdir(), notes.mkdir()
    (root / "old").write_bytes(original)
    before, journal = tree(root), Journal(notes)
    for name, data, append in writes:
        journal.write(root / name, data, 0o600, append=append)
    assert Journal(notes).undo() == []
    assert tree(root) == before
    # Cleaning may be retried.
    assert Journal(notes).undo() == []
    assert tree(root) == before


def test_removal_never_reaches_through_a_mount_or_a_link(tmp_path, monkeypatch):
    data = tmp_path / "scratch/volume/data"
    data.mkdir(parents=True)
    (tmp_path / "link").symlink_to(data.parent)
    monkeypatch.setattr(system, "mounts", lambda: [system.Mount(str(data.parent), "nfs")])
    system.remove(tmp_path / "link")
    system.remove(tmp_path / "scratch")
    assert data.exists() and not (tmp_path / "link").exists()


def test_only_what_appeared_during_the_claim_counts_and_never_on_a_shared_folder(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(footprint, "FOLDERS", (str(tmp_path),))
    (tmp_path / "admins").touch()
    known = set(map(str, footprint.entries(None)))
    (tmp_path / "jobs").touch()
    assert list(footprint.entries(known)) == [tmp_path / "jobs"]
    monkeypatch.setattr(system, "mounts", lambda: [system.Mount(str(tmp_path), "lustre")])
    assert list(footprint.entries(known)) == []
