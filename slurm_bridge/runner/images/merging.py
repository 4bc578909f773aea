"""Applies an image's layers to a tree in memory, as containerd would to a folder."""

from __future__ import annotations

import array
import collections
import posixpath
import stat
from collections.abc import Iterable
from typing import BinaryIO

from slurm_bridge.runner.errors import PullError
from slurm_bridge.runner.images import layers, trees

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MAX_LINKS, _MAX_NAME, _MAX_PATH = 255, 255, 4095
# Apptainer and the runner mount on these.
_FOLDERS = ("dev", "proc", "sys", ".singularity.d", ".singularity.d/env", ".singularity.d/libs")


class Node:
    __slots__ = ("changed", "content", "layer", "links", "mode", "number", "size")

    def __init__(self, mode: int, changed: int = 0, size: int = 0, layer: int = 0) -> None:
        self.mode, self.changed, self.size, self.layer = mode, changed, size, layer
        self.number = self.links = 0
        # A file's offset in its layer, a link's target, or a folder's entries.
        self.content: int | str | dict[str, Node] = {} if stat.S_ISDIR(mode) else 0

    @property
    def entries(self) -> dict[str, Node]:
        if not isinstance(self.content, dict):
            raise NotADirectoryError
        return self.content


class Merger:
    def __init__(self) -> None:
        self.root = Node(stat.S_IFDIR | 0o755)
        self._count = 0
        # By folder, the names that the current layer has made. An opaque folder keeps them.
        self._fresh: dict[Node, set[str]] = collections.defaultdict(set)

    def apply(self, layer: int, entries: Iterable[layers.Entry]) -> None:
        """Layers count from 1."""
        self._fresh.clear()
        for entry in entries:
            self._count += 1
            if self._count > layers.MAX_ENTRIES:
                raise PullError(f"its layers have over {layers.MAX_ENTRIES:,} entries")
            try:
                self._apply(layer, entry)
            except (OSError, KeyError) as error:
                cause = "a part of its path is no folder" if not error.args else error.args[0]
                cause = "its hard link has no target" if isinstance(error, KeyError) else cause
                raise PullError(f"layer {layer} has {entry.path!r:.200}, but {cause}") from None

    def write(self, file: BinaryIO) -> None:
        self._add_mount_points()
        nodes, parents = self._numbered()
        records = bytearray()
        file.seek(trees.RECORD.size * len(nodes))
        for node in nodes:
            size, offset, layer = node.size, node.content, node.layer
            if not isinstance(offset, int):
                is_link = isinstance(offset, str)
                data = str(offset).encode("latin-1") if is_link else _listing(node, parents[node])
                size, offset, layer = len(data), file.tell(), 0
                file.write(data)
            records += trees.RECORD.pack(node.mode, node.links, node.changed, size, offset, layer)
        file.seek(0)
        file.write(records)

    def _apply(self, layer: int, entry: layers.Entry) -> None:
        above, _, name = posixpath.normpath(entry.path).rpartition("/")
        if name in ("", ".", ".."):
            return
        if len(name) > _MAX_NAME + len(_WHITEOUT) or "\0" in entry.path + entry.link:
            raise OSError("no file can have that name")
        folder = self._folder(above, self._fresh if not name.startswith(_WHITEOUT) else None)
        if name == _OPAQUE:
            self._keep_only_fresh(folder)
        elif name.startswith(_WHITEOUT):
            folder.entries.pop(name[len(_WHITEOUT) :], None)
        else:
            old = folder.entries.pop(name, None)
            node = folder.entries[name] = self._node(layer, entry, old)
            if not stat.S_ISLNK(node.mode):
                node.mode = stat.S_IFMT(node.mode) | stat.S_IMODE(entry.mode)
            node.changed = entry.changed
            self._fresh[folder].add(name)

    def _node(self, layer: int, entry: layers.Entry, old: Node | None) -> Node:
        kind = stat.S_IFMT(entry.mode)
        if not kind:
            above, _, name = entry.link.rpartition("/")
            if stat.S_ISDIR((target := self._folder(above).entries[name]).mode):
                raise OSError("it is a hard link to a folder")
            return target
        if kind == stat.S_IFDIR:
            return old if old and stat.S_ISDIR(old.mode) else Node(kind)
        if kind == stat.S_IFLNK and not 0 < len(entry.link) <= _MAX_PATH:
            raise OSError("no link can have that target")
        node = Node(kind | 0o777, entry.changed, entry.size, layer)
        node.content = entry.link if kind == stat.S_IFLNK else entry.offset
        return node

    def _folder(self, path: str, fresh: dict[Node, set[str]] | None = None) -> Node:
        """Follows links within the root, makes missing folders, and notes its way in `fresh`."""
        if len(path) > _MAX_PATH:
            raise OSError("its path is too long")
        left, links = path.split("/")[::-1], 0
        # None stands for what is missing so far, and may yet be left again by "..".
        trail: list[tuple[str, Node | None]] = [("", self.root)]
        while left:
            name, parent = left.pop(), trail[-1][1]
            if name == "..":
                del trail[max(1, len(trail) - 1) :]
            elif name not in ("", "."):
                node = parent.entries.get(name) if parent else None
                if node is None or not isinstance(node.content, str):
                    trail.append((name, node))
                elif (links := links + 1) > _MAX_LINKS:
                    raise OSError("its path has a loop of links")
                else:
                    left += node.content.split("/")[::-1]
                    del trail[1 if node.content.startswith("/") else len(trail) :]
        folder = self.root
        for name, node in trail[1:]:
            self._count += node is None
            if fresh is not None:
                fresh[folder].add(name)
            folder = node or folder.entries.setdefault(name, Node(stat.S_IFDIR | 0o755))
        return folder

    def _keep_only_fresh(self, top: Node) -> None:
        folders = [top]
        for folder in folders:
            fresh = self._fresh[folder]
            folder.content = {name: x for name, x in folder.entries.items() if name in fresh}
            folders += (x for x in folder.entries.values() if stat.S_ISDIR(x.mode))

    def _add_mount_points(self) -> None:
        self.root.entries.pop(".singularity.d", None)
        for path in _FOLDERS:
            self._apply(0, layers.Entry(path, stat.S_IFDIR | 0o755, 0, 0, 0, ""))
        self._apply(0, layers.Entry(".singularity.d/runscript", stat.S_IFREG | 0o755, 0, 0, 0, ""))

    def _numbered(self) -> tuple[list[Node], dict[Node, Node]]:
        """Each node once, with a folder's entries next to each other. And each folder's parent."""
        nodes, parents = [self.root], {self.root: self.root}
        self.root.number = self.root.links = 1
        for folder in (node for node in nodes if node in parents):
            folder.links += 1
            for node in folder.entries.values():
                node.links += 1
                if not node.number:
                    nodes.append(node)
                    node.number = len(nodes)
                if stat.S_ISDIR(node.mode):
                    parents[node] = folder
                    folder.links += 1
        return nodes, parents


def _listing(folder: Node, parent: Node) -> bytes:
    entries = {".": folder, "..": parent, **folder.entries}
    numbers = array.array("I", [x.number << 4 | x.mode >> 12 for x in entries.values()])
    names = "\0".join(entries).encode("latin-1")
    return len(numbers).to_bytes(4, "little") + numbers.tobytes() + names
