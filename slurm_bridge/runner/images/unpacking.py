"""Writes an image's files into a folder, for a node that has no FUSE to serve them by."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Sequence

from slurm_bridge.runner.images.trees import Tree

_PIECE_BYTES = 1 << 20


def unpack(paths: Sequence[str], folder: str, *, open_folders: bool = False) -> None:
    """Device files are left out. With `open_folders`, the account may write to every folder."""
    made = {1: os.fsencode(folder)}
    os.mkdir(folder)
    with contextlib.closing(Tree(paths)) as tree:
        folders = [1]
        for parent in folders:
            for name, number in list(tree.entries(parent).items())[2:]:
                node, path = number >> 4, made[parent] + b"/" + name
                if node in made:
                    os.link(made[node], path, follow_symlinks=False)
                elif _make(tree, node, path):
                    made[node] = path
                    folders += [node] * stat.S_ISDIR(number << 12 & 0o170000)
        # Last, and from the leaves, as a mode may shut the account out.
        for node, path in reversed(made.items()):
            mode, _, changed, *_ = tree.record(node)
            os.utime(path, (changed, changed), follow_symlinks=False)
            if open_folders and stat.S_ISDIR(mode):
                mode |= stat.S_IRWXU
            if not stat.S_ISLNK(mode):
                os.chmod(path, stat.S_IMODE(mode))


def _make(tree: Tree, node: int, path: bytes) -> bool:
    mode, _, _, size, *_ = tree.record(node)
    if stat.S_ISDIR(mode):
        os.mkdir(path)
    elif stat.S_ISLNK(mode):
        os.symlink(tree.read(node), path)
    elif stat.S_ISFIFO(mode):
        os.mkfifo(path)
    elif stat.S_ISREG(mode):
        with open(path, "xb") as file:
            file.writelines(tree.read(node, x, _PIECE_BYTES) for x in range(0, size, _PIECE_BYTES))
    else:
        return False
    return True
