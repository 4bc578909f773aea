"""Images made up of given entries, for the tests that pull them."""

import gzip
import hashlib
import io
import json
import stat
import tarfile

from slurm_bridge.runner.errors import PullError
from slurm_bridge.runner.images import layers, merging

OCI = "application/vnd.oci.image"
_KINDS = {
    "file": (tarfile.REGTYPE, stat.S_IFREG),
    "folder": (tarfile.DIRTYPE, stat.S_IFDIR),
    "link": (tarfile.SYMTYPE, stat.S_IFLNK),
    "hard": (tarfile.LNKTYPE, 0),
    "fifo": (tarfile.FIFOTYPE, stat.S_IFIFO),
}


def entry(path, kind="file", content="", mode=0o644):
    """`content` is a file's, or a link's target."""
    return path, kind, content, mode


def archive(entries, form=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as tar:
        for path, kind, content, mode in entries:
            member = tarfile.TarInfo(path)
            member.type, member.mode, member.mtime = _KINDS[kind][0], mode, 1_700_000_000 + mode
            data = content.encode() if isinstance(content, str) else content
            if kind == "file":
                member.size = len(data)
            else:
                member.linkname = content
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def layer(entries, compress=gzip.compress):
    """Its blob, and the digest of its archive."""
    plain = archive(entries)
    return compress(plain), digest_of(plain)


def describe(data, kind):
    return {"mediaType": f"{OCI}.{kind}", "digest": digest_of(data), "size": len(data)}


def documents(descriptors, diff_ids, architecture="amd64", **settings):
    """An image's configuration and its manifest."""
    config = {"architecture": architecture, "os": "linux", "config": settings}
    config = json.dumps(config | {"rootfs": {"type": "layers", "diff_ids": diff_ids}}).encode()
    manifest = {"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", "layers": descriptors}
    return config, json.dumps(manifest | {"config": describe(config, "config.v1+json")}).encode()


def random_layers(chance, count, tops):
    """Whiteouts, opaque folders, hard links to any layer, and links that lead out of the root."""
    found = [[entry(top, "folder", mode=0o755) for top in tops]]
    while len(found) < count:
        entries = [_random_entry(chance, chance.choice(tops)) for _ in range(80)]
        # Tools write a layer's removals first. containerd fails on a folder that goes again.
        entries.sort(key=lambda item: ".wh." not in item[0] or ".opq" in item[0])
        found.append(kept := [])
        for item in entries:
            alone = sum(x[0].split("/")[0] == item[0].split("/")[0] for x in kept) < 3
            if alone and _is_possible(found, item):
                kept.append(item)
    return found


def _random_entry(chance, top):
    def path(most=3):
        return "/".join([top, *chance.choices("abc", k=chance.randint(1, most))])

    name, mode = path(), chance.choice([0o644, 0o755, 0o600, 0o4755, 0o1777, 0])
    above, _, last = name.rpartition("/")
    targets = [f"/{path(2)}", f"../../../../../{path(2)}", f"/../{path(2)}", chance.choice("abc")]
    return chance.choice(
        [
            *[entry(name, "file", f"{chance.random()}", mode)] * 5,
            *[entry(name, "folder", mode=mode | 0o700)] * 2,
            *[entry(name, "hard", path(), mode) for _ in range(20)],
            *[entry(name, "link", chance.choice(targets), 0o777)] * 2,
            entry(f"{above}/.wh.{last}"),
            entry(f"{above}/.wh..wh..opq"),
            entry(name, "fifo", mode=mode),
        ]
    )


def _is_possible(found, new):
    """Whether the last layer can still be applied with this too, and keeps its own folders."""
    top, merger = new[0].split("/")[0], merging.Merger()
    mine = [[x for x in entries if x[0].split("/")[0] == top] for entries in found]
    if any(kind == "folder" for _, kind, _, _ in mine[-1]):
        return False
    # Below an opaque folder, containerd's snapshotters differ on a folder that has no entry.
    beside = all(x[0].rpartition("/")[0] == new[0].rpartition("/")[0] for x in mine[-1])
    if new[0].endswith(".opq") and not beside:
        return False
    mine[-1].append(new)
    try:
        for number, entries in enumerate(mine, 1):
            listed = (layers.Entry(p, _KINDS[k][1] | m, 0, 0, 0, c) for p, k, c, m in entries)
            merger.apply(number, listed)
    except PullError:
        return False
    above, _, name = new[0].rpartition("/")
    try:
        made = merger._folder(above).entries.get(name)
    except OSError:
        made = None
    # A folder can replace the very link by which its path has led there. And containerd's native
    # snapshotter keeps only regular files linked from one layer to the next.
    kind = {"folder": stat.S_IFDIR, "hard": stat.S_IFREG}.get(new[1])
    return not kind or bool(made and stat.S_IFMT(made.mode) == kind)
