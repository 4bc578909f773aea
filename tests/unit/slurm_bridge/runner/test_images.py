import concurrent.futures
import contextlib
import ctypes
import errno
import fcntl
import gzip
import hashlib
import json
import os
import pathlib
import pwd
import random
import stat
import subprocess
import tarfile
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.core import pki
from slurm_bridge.runner.errors import Blocked, PullError, TooLarge, Unreachable
from slurm_bridge.runner.images import (
    caches,
    fetching,
    layers,
    names,
    pruning,
    pulling,
    trees,
    unpacking,
)
from tests import layering
from tests.layering import entry
from tests.unit.slurm_bridge.runner.fake_registry import FakeProxy, FakeRegistry

AUTHORITY = pki.new_authority("registries")
NOISE = random.Random(1).randbytes(300_000)
MACHINE = os.uname().machine
_ADDED = ("dev", "proc", "sys", ".singularity.d")


@pytest.fixture(autouse=True)
def no_proxy_and_no_pause(monkeypatch):
    monkeypatch.setattr(pulling.registries, "_PAUSE_SECONDS", 0)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def registry(tmp_path):
    with contextlib.closing(FakeRegistry(tmp_path, AUTHORITY)) as found:
        yield found


@pytest.fixture
def other(tmp_path):
    with contextlib.closing(FakeRegistry(tmp_path, AUTHORITY)) as found:
        yield found


def blob(*entries):
    return gzip.compress(layering.archive(entries), mtime=0)


def order(image, *logins, machines=(MACHINE,), fresh=0, never=False, **chosen):
    return {
        "image": image,
        "key": hashlib.sha256(image.encode()).hexdigest(),
        "logins": list(logins),
        "freshSince": fresh,
        "never": never,
        "machines": list(machines),
        "settings": {"certificateAuthorities": AUTHORITY.certificate, **chosen},
    }


def fetch(folder, wish, use=None):
    own = use or pruning.Use()
    try:
        return fetching.fetch(str(folder), wish, own, lambda *_: None)
    finally:
        if not use:
            own.end()


def files_of(image):
    """By path: a file's content, a link's target after an arrow, or None for a folder."""
    found, folders = {}, [("", 1)]
    with contextlib.closing(trees.Tree(image.files)) as tree:
        for above, folder in folders:
            for name, number in tree.entries(folder).items():
                path, node = above + os.fsdecode(name), number >> 4
                if name not in (b".", b"..") and path not in _ADDED:
                    mode = tree.record(node)[0]
                    assert number & 15 == mode >> 12
                    folders += [(f"{path}/", node)] * stat.S_ISDIR(mode)
                    arrow = b"-> " * stat.S_ISLNK(mode)
                    found[path] = None if stat.S_ISDIR(mode) else arrow + tree.read(node)
    return found


def cached(folder, kind="layer"):
    return sorted(pathlib.Path(caches.own(str(folder)).folder).glob(f"{kind}-*"))


@pytest.mark.parametrize(
    ("image", "parts"),
    [
        ("ubuntu", ("docker.io", "library/ubuntu", "latest")),
        ("index.docker.io/ubuntu:24.04", ("docker.io", "library/ubuntu", "24.04")),
        ("team/app", ("docker.io", "team/app", "latest")),
        ("Hub.Example:5000/app:1", ("hub.example:5000", "app", "1")),
        (f"localhost/a/b:1@sha256:{'0' * 64}", ("localhost", "a/b", f"sha256:{'0' * 64}")),
        *((bad, None) for bad in ("App", "a:", "a/../b", "a b", "a@sha256:1", "a" * 600)),
    ],
)
def test_names(image, parts):
    assert names.parse(image) == parts


def test_a_tag_fetches_only_its_new_layers_and_has_the_registrys_digest(registry, tmp_path):
    first, second = blob(entry("a", content="1")), blob(entry("b", content="2"))
    fetch(tmp_path, order(registry.add("1", [first])))
    image = fetch(tmp_path, order(registry.add("2", [first, second, first], Cmd=["go"])))
    assert (files_of(image), image.config) == ({"a": b"1", "b": b"2"}, {"Cmd": ["go"]})
    assert image.id == f"{registry.host}/team/app@{layering.digest_of(registry.manifests['2'])}"
    assert [registry.fetched()[layering.digest_of(x)] for x in (first, second)] == [1, 1]


def test_only_the_policy_always_sees_that_a_tag_has_moved(registry, tmp_path):
    fetch(tmp_path, order(name := registry.add("1", [blob(entry("old"))])))
    fetch(tmp_path, order(name, fresh=time.time() + 9))
    assert registry.fetched()["1"] == 1
    registry.add("1", [blob(entry("new"))])
    assert files_of(fetch(tmp_path, order(name))) == {"old": b""}
    assert files_of(fetch(tmp_path, order(name, fresh=time.time() + 99))) == {"new": b""}


def test_pulls_at_once_fetch_each_layer_once(registry, tmp_path):
    common = blob(entry("big", content=NOISE))
    wishes = [order(registry.add(f"{n}", [common, blob(entry(f"{n}"))])) for n in range(6)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        images = list(pool.map(lambda wish: fetch(tmp_path, wish), wishes))
    assert [sorted(files_of(x)) for x in images] == [[f"{n}", "big"] for n in range(6)]
    assert registry.fetched()[layering.digest_of(common)] == 1


def test_a_file_system_without_locks_will_do(registry, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert files_of(fetch(tmp_path, order(registry.add("1", [blob(entry("a"))])))) == {"a": b""}


def zstd(data):
    library, packed = ctypes.CDLL("libzstd.so.1"), ctypes.create_string_buffer(len(data) + 9999)
    return packed[: library.ZSTD_compress(packed, len(packed), data, len(data), 3)]


def in_two(compress):
    return lambda data: compress(data[:700]) + compress(data[700:])


@pytest.mark.parametrize(
    "pack",
    [
        *(bytes, gzip.compress, zstd, in_two(gzip.compress), in_two(zstd)),
        lambda data: bytes.fromhex("502a4d18 01000000 00") + zstd(data),
        lambda data: data.rstrip(b"\0"),
    ],
)
@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_every_form_of_a_layer(registry, tmp_path, pack, form):
    wanted = {"z" * 200: bytes(5 << 20), "é\udcff": NOISE, "last": b"end"}
    data = layering.archive([entry(k, content=v) for k, v in wanted.items()], form)
    assert files_of(fetch(tmp_path, order(registry.add("1", [b"", pack(data)])))) == wanted


def test_a_sparse_file_has_its_holes(registry, tmp_path):
    with (tmp_path / "holes").open("wb") as file:
        file.seek(1 << 20)
        file.write(b"x")
    data = subprocess.check_output(["tar", "-cS", "holes"], cwd=tmp_path)
    assert len(data) < 1 << 20
    image = fetch(tmp_path, order(registry.add("1", [data])))
    assert files_of(image) == {"holes": bytes(1 << 20) + b"x"}


def test_whiteouts_opaque_folders_and_links(registry, tmp_path):
    below = [entry(x, content=x) for x in ("gone/a", "opaque/a", "opaque/sub/a", "usr/lib/a")]
    below += [entry("lib", "link", "/../../usr/lib"), entry("file")]
    above = [
        *(
            entry(".wh.gone"),
            entry("opaque/new"),
            entry("opaque/sub/new"),
            entry("opaque/.wh..wh..opq"),
        ),
        *(entry("lib/b"), entry("../../outside"), entry("file", "folder")),
        entry("linked", "hard", "lib/a"),
    ]
    image = fetch(tmp_path, order(registry.add("1", [blob(*below), blob(*above)])))
    assert files_of(image) == {
        **dict.fromkeys(("opaque", "opaque/sub", "usr", "usr/lib", "file")),
        **dict.fromkeys(("opaque/new", "opaque/sub/new", "usr/lib/b", "outside"), b""),
        **dict.fromkeys(("usr/lib/a", "linked"), b"usr/lib/a"),
        "lib": b"-> /../../usr/lib",
    }


_PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", "", ".wh.a", ".wh..wh..opq"]), max_size=4)
_ENTRIES = st.builds(
    entry,
    _PATHS.map("/".join),
    st.sampled_from(["file", "folder", "link", "hard", "fifo"]),
    _PATHS.map("/".join),
)


@settings(max_examples=150, deadline=None)
@given(st.lists(st.lists(_ENTRIES, max_size=6), min_size=1, max_size=3))
def test_any_layers_give_a_sound_tree_or_say_why_not(tmp_path_factory, all_entries):
    folder, merger = tmp_path_factory.mktemp("layers"), pulling.merging.Merger()
    paths = [f"{folder}/{number}" for number in range(len(all_entries) + 1)]
    try:
        for number, entries in enumerate(all_entries, 1):
            layers.store(paths[number], iter([layering.archive(entries)]), lambda _: None)
            notes = pulling.seals.read(paths[number], os.getuid())
            merger.apply(number, layers.entries(paths[number], notes))
    except PullError as error:
        assert "layer" in str(error)
        return
    with (folder / "0").open("wb") as file:
        merger.write(file)
    found = files_of(caches.Image("", {}, paths))
    contents = {content.encode() for entries in all_entries for _, _, content, _ in entries}
    assert {x.removeprefix(b"-> ") for x in found.values() if x} <= contents
    assert not any({"", ".", ".."} & {*path.split("/")} for path in found)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x1f\x8b" + NOISE, "not valid gzip"),
        (blob(entry("a", content=NOISE))[:-99], "cut short"),
        (zstd(NOISE)[:-9], "cut short"),
        (gzip.compress(NOISE), "not a valid tar"),
        (layering.archive([entry("a")])[:512] + NOISE, "not a valid tar"),
        (layering.archive([entry("a", content=NOISE)])[:9999], "cut short"),
        (layering.archive([entry("a" * 2_000_000)]), "header of over 1 MiB"),
        (blob(entry("a" * 300)), "no file can have that name"),
        (blob(entry("a", "link", "a"), entry("a/b")), "loop of links"),
        (blob(entry("a"), entry("a/b")), "is no folder"),
        (blob(entry("a", "hard", "b")), "has no target"),
        (gzip.compress(bytes(9 << 20)), "exceeds the cache's"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_layer_says_what_is_wrong_and_leaves_no_draft(registry, tmp_path, data, words):
    with pytest.raises(Blocked, match=words):
        fetch(tmp_path, order(registry.add("1", [data]), cacheGiB=0.005))
    assert not list(tmp_path.rglob("*.draft"))


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (b"<html>", "not an image's"),
        (b"[" * 99999, "not an image's"),
        (b'{"fsLayers": []}', "first kind of manifest"),
        (b'{"layers": [{"digest": "sha256:../x", "size": 1}]}', "is not a digest"),
        (json.dumps({"layers": [{}] * 257}).encode(), "over 256 layers"),
        (b" " * (5 << 20), "over 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_manifest(registry, tmp_path, manifest, words):
    with pytest.raises(Blocked, match=words):
        fetch(tmp_path, order(registry.add_manifest("1", manifest)))


def test_a_registry_cannot_plant_other_bytes_under_a_digest(registry, tmp_path):
    name = registry.add("1", [genuine := layering.archive([entry("a")])])
    registry.blobs[layering.digest_of(genuine)] = layering.archive([entry("b")])
    with pytest.raises(Blocked, match="other bytes"):
        fetch(tmp_path, order(name))
    registry.manifests[digest := f"sha256:{'1' * 64}"] = registry.manifests["1"]
    with pytest.raises(Blocked, match="another manifest"):
        fetch(tmp_path, order(f"{name}@{digest}"))
    assert cached(tmp_path) == []


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_goes_on_from_where_it_broke(registry, tmp_path, ranges):
    name, registry.cut, registry.ranges = (
        registry.add("1", [blob(entry("a", content=NOISE))]),
        2,
        ranges,
    )
    assert files_of(fetch(tmp_path, order(name))) == {"a": NOISE}
    assert registry.cut == 0


def test_a_private_image_needs_its_login_also_from_the_cache(registry, other, tmp_path):
    name = registry.add("1", [blob(entry("a"))])
    registry.login, registry.store, other.blobs = (
        ("ada", "pässword"),
        f"https://{other.host}",
        registry.blobs,
    )
    assert files_of(fetch(tmp_path, order(name, ("ada", "old"), registry.login))) == {"a": b""}
    assert {given for _, given in other.requests} == {None}
    for logins in ([], [("ada", "guess")]):
        with pytest.raises(Blocked, match=r"401.*imagePullSecrets"):
            fetch(tmp_path, order(name, *logins))
    assert fetch(tmp_path, order(name, registry.login, never=True)).files


def test_a_registry_cannot_send_a_pull_to_a_local_file(registry, tmp_path):
    name, registry.store = registry.add("1", [blob(entry("a"))]), f"file://{tmp_path}"
    with pytest.raises(Blocked, match="not HTTP"):
        fetch(tmp_path, order(name))


def test_a_pull_follows_a_registry_that_has_moved_and_outlasts_its_hiccups(
    registry, other, tmp_path
):
    other.add("1", [blob(entry("far"))])
    registry.moved_to, other.login, other.failures = f"https://{other.host}", ("", ""), [503, 502]
    image = fetch(tmp_path, order(f"{registry.host}/team/app:1", ("ada", "secret")))
    assert list(files_of(image)) == ["far"]
    assert {given for _, given in other.requests} == {None, "Bearer secret"}
    registry.moved_to, registry.login = f"https://{registry.host}", ("ada", "secret")
    assert fetch(tmp_path, order(registry.add("2", []), registry.login)).files


def test_a_pull_that_meets_its_quota_takes_its_own_layers_back(registry, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(pulling.merging.Merger, "write", refuse)
    with pytest.raises(Blocked, match="quota"):
        fetch(tmp_path, order(registry.add("1", [blob(entry("a"))])))
    assert cached(tmp_path) == []


def test_an_unpacked_image_has_its_files_links_and_modes(registry, tmp_path):
    entries = [entry("d", "folder", mode=0o555), entry("d/a", content=NOISE * 5, mode=0o400)]
    entries += [entry("hard", "hard", "d/a", 0o400), entry("soft", "link", "/nowhere")]
    unpacking.unpack(
        fetch(tmp_path, order(registry.add("1", [blob(*entries)]))).files, root := tmp_path / "root"
    )
    assert (root / "hard").read_bytes() == NOISE * 5 and (root / "hard").samefile(root / "d/a")
    modes = [stat.S_IMODE((root / name).stat().st_mode) for name in ("d", "d/a")]
    assert (modes, str((root / "soft").readlink())) == ([0o555, 0o400], "/nowhere")
    (root / "d").chmod(0o700)


def test_a_mirror_comes_first_and_gets_no_login(registry, other, tmp_path):
    mirrors = {registry.host: [f"https://{other.host}/folder"]}
    other.add("1", [blob(entry("mirrored"))])
    registry.add("2", [blob(entry("own"))])
    wishes = (order(f"{registry.host}/team/app:{n}", ("a", "b"), mirrors=mirrors) for n in (1, 2))
    assert [list(files_of(fetch(tmp_path, x))) for x in wishes] == [["mirrored"], ["own"]]
    assert other.requests[0] == ("/v2/folder/team/app/manifests/1", None)
    assert {given for _, given in other.requests} == {None}


def test_a_proxy_carries_all_but_what_is_excepted(registry, tmp_path):
    with contextlib.closing(FakeProxy()) as proxy:
        fetch(tmp_path, order(registry.add("1", []), proxy=proxy.url, noProxy=["127.0.0.1"]))
        assert proxy.targets == []
        fetch(tmp_path, order(registry.add("2", []), proxy=proxy.url, noProxy=["example.org"]))
        assert set(proxy.targets) == {registry.host}


def test_what_is_left_to_a_job(registry, tmp_path):
    known, name = [caches.own(str(tmp_path))], registry.add("1", [blob(entry("a", content=NOISE))])
    with pytest.raises(TooLarge):
        pulling.Pull(order(name), known, print, 100_000).run()
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        pulling.Pull(order(name, certificateAuthorities=""), known, print).run()
    assert cached(tmp_path) == []


def test_each_machine_gets_its_own_variant(registry, tmp_path):
    variants = [("amd64", "v3"), ("arm64", "v8"), ("amd64", ""), ("unknown", "")]
    listed = []
    for architecture, variant in variants:
        registry.add("one", [blob(entry(architecture + variant))])
        platform = {"os": "linux", "architecture": architecture, "variant": variant}
        listed.append(
            {"digest": layering.digest_of(registry.manifests["one"]), "platform": platform}
        )
    name = registry.add_manifest("1", index := json.dumps({"manifests": listed}).encode())
    wish, known = order(name, machines=["x86_64", "aarch64", "s390x"]), [caches.own(str(tmp_path))]
    pulling.Pull(wish, known, print).run()
    images = [caches.find(known, wish, machine) for machine in ("x86_64", "aarch64")]
    assert [list(files_of(image)) for image in images] == [["amd64"], ["arm64v8"]]
    assert {image.id.partition("@")[2] for image in images} == {layering.digest_of(index)}
    assert fetching.presence(str(tmp_path), wish) == "Ready"
    with pytest.raises(PullError, match="not for linux/s390x"):
        caches.find(known, wish, "s390x")


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"rubbish")


@pytest.mark.parametrize("kind", ["layer", "tree", "name"])
@pytest.mark.parametrize("harm", [os.unlink, overwrite, lambda path: os.truncate(path, 99)])
def test_a_harmed_cache_heals(registry, tmp_path, kind, harm):
    wish = order(registry.add("1", [blob(entry("a", content="1"))]))
    fetch(tmp_path, wish)
    harm(cached(tmp_path, kind)[0])
    assert fetching.presence(str(tmp_path), wish) == "Absent"
    assert files_of(fetch(tmp_path, wish)) == {"a": b"1"}


def test_a_cache_of_format_1_serves_with_no_registry(registry, tmp_path):
    wish, images = order(f"{registry.host}/team/app:1"), tmp_path / "images"
    images.mkdir()
    (images / "ab.sif").touch()
    notes = {"version": 1, "reference": wish["image"], "digest": "ab", "config": {}, "pulledAt": 5}
    (images / f"{wish['key']}.json").write_text(json.dumps(notes))
    assert fetch(tmp_path, wish) == caches.Image("sha256:ab", {}, sif=str(images / "ab.sif"))
    assert (fetching.presence(str(tmp_path), wish), registry.requests) == ("Outdated", [])


def test_of_a_shared_cache_only_its_accounts_own_files_are_believed(registry, tmp_path):
    place = {"path": str(tmp_path / "all"), "account": pwd.getpwuid(os.getuid()).pw_name}
    wish = order(registry.add("1", [blob(entry("a"))]), shared=place)
    (shared,) = caches.shared(wish["settings"])
    pulling.Pull(wish, [shared], print).run()
    image = fetch(tmp_path / "ada", wish | {"never": True})
    assert not (tmp_path / "ada").exists()
    assert caches.find([shared._replace(owner=shared.owner + 1)], wish, MACHINE) is None
    os.link(image.files[1], tmp_path / "all/layer-renamed")
    assert shared.read("layer-renamed") is None
    pathlib.Path(image.files[1]).chmod(0o666)
    assert caches.find([shared], wish, MACHINE) is None


def later(monkeypatch, seconds):
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + seconds)


def test_pruning_takes_the_least_used_and_never_what_runs(registry, tmp_path, monkeypatch):
    blobs = [blob(entry(f"{n}", content=NOISE)) for n in range(4)]
    wishes = [order(registry.add(f"{n}", [x]), cacheGiB=0.002) for n, x in enumerate(blobs)]
    folder, running = caches.own(str(tmp_path)).folder, pruning.Use()
    fetch(tmp_path, wishes[0], running)
    for wish in wishes[1:]:
        fetch(tmp_path, wish)
    notes = sorted(pathlib.Path(folder, "uses").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    for age, note in enumerate(reversed(notes)):
        os.utime(note, (0, time.time() - 10 * age))

    def left():
        known = [caches.own(str(tmp_path))]
        return [n for n, wish in enumerate(wishes) if caches.find(known, wish, MACHINE)]

    assert pruning.prune(folder, 0) == 0
    later(monkeypatch, 86400)
    pruning.prune(folder, 700_000)
    assert left() == [0, 3]
    pruning.prune(folder, 0)
    assert (left(), len(cached(tmp_path, "name")), len(cached(tmp_path, "lock"))) == ([0], 1, 1)
    running.end()
    pruning.prune(folder, 0)
    assert left() == []


def test_a_pull_makes_room_and_sweeps_old_drafts(registry, tmp_path, monkeypatch):
    first, second = (registry.add(f"{n}", [blob(entry(f"{n}", content=NOISE))]) for n in (1, 2))
    fetch(tmp_path, order(first))
    (draft := cached(tmp_path)[0].with_suffix(".draft")).touch()
    later(monkeypatch, 86400)
    image = fetch(tmp_path, order(second, cacheGiB=0.0005))
    assert [str(path) for path in cached(tmp_path)] == image.files[1:]
    assert not draft.exists()


@pytest.mark.parametrize("known_by", ["free room", "quota"])
def test_by_default_a_cache_keeps_to_half_of_what_its_folder_holds(
    registry, tmp_path, monkeypatch, known_by
):
    blobs = [blob(entry(f"{n}", content=NOISE)) for n in range(3)]
    first, *wishes = (order(registry.add(f"{n}", [x])) for n, x in enumerate(blobs))
    fetch(tmp_path, first)
    if known_by == "quota":
        pruning.note_quota(caches.own(str(tmp_path)).folder, 600_000)
    else:
        small = os.statvfs_result((1, 1, 10**6, 0, 300_000, 0, 0, 0, 0, 255))
        monkeypatch.setattr(os, "statvfs", lambda _: small)
    for wish in wishes:
        later(monkeypatch, 3600)
        fetch(tmp_path, wish)
    assert len(cached(tmp_path)) == 1


@pytest.mark.parametrize("proxy", ["http://ada:hunter2@127.0.0.1:1", "http:/ada:hunter2@proxy"])
def test_no_message_has_the_password_of_a_proxy(registry, tmp_path, monkeypatch, proxy):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    with pytest.raises(Blocked, match=r"cannot be reached|malformed") as failure:
        fetch(tmp_path, order(registry.add("1", [blob(entry("a"))])))
    assert "hunter2" not in str(failure.value)
