"""A container's root and mounts, made ready from outside for a runtime to use."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from slurm_bridge.runner import linux
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.sandbox.mounts import Mount

OWN = "/.sluice"
# The runtime fills these.
KERNELS = ("/proc", "/sys", "/dev")
_MAX_LINKS = 40


class Bind(NamedTuple):
    source: str
    target: str
    read_only: bool


class Root:
    """Both an image and a volume are a pod's to write, so no path in them is opened by name."""

    def __init__(self, path: str, folder: str) -> None:
        """`path` is a folder, or a SIF file. The root's own files go in `folder`."""
        self.path, self.is_folder = path, os.path.isdir(path)
        self.binds: list[Bind] = []
        # What each target must turn out to be, as a device, an inode and whether it is read-only.
        self.expected: dict[str, tuple[int, int, bool]] = {}
        # For the starter to make, as no runtime makes a mount point in its /dev.
        self.links: dict[str, str] = {}
        self._folder = folder
        self._mounted = {"/": os.open(path, os.O_PATH)}
        self._opened = [self._mounted["/"]]
        # The targets in which no mount point may be made, as their sources are not the pod's.
        self._fixed: set[str] = set()

    def close(self) -> None:
        while self._opened:
            os.close(self._opened.pop())

    def mount(self, mounts: Sequence[Mount]) -> None:
        for mount in sorted(mounts, key=lambda mount: mount.target.count("/")):
            source = os.path.normpath(f"{mount.root}/{mount.below}")
            below, fixed = dict.fromkeys(mount.frozen), mount.shared and mount.read_only
            # A runtime makes only the topmost mount read-only.
            for top in [""] if fixed else mount.frozen:
                inner = linux.mount_points(os.path.normpath(f"{source}/{top}"))
                below |= dict.fromkeys(os.path.relpath(x, source) for x in inner if x != source)
            try:
                self.bind(source, mount.target, read_only=mount.read_only, fixed=fixed)
                covers = [(f"{source}/{path}", path) for path in sorted(below)]
                for cover, path in (*covers, *((self.empty(), x) for x in mount.hidden)):
                    self.bind(cover, f"{mount.target}/{path}", read_only=True, fixed=True)
            except OSError as error:
                raise StartError(f'error mounting "{mount.target}": {error.strerror}') from None

    def bind(self, source: str, target: str, *, read_only: bool, fixed: bool = False) -> None:
        """`source` has no symlink."""
        descriptor = self._open(source, os.O_PATH)
        if os.readlink(f"/proc/self/fd/{descriptor}") != source:
            raise StartError(f'the source of "{target}" changed while it was being mounted')
        found, number = os.fstat(descriptor), len(self.binds)
        if target.startswith("/dev/") and not f"{target}/".startswith("/dev/shm/"):
            self.links[target] = target = f"{OWN}/dev-{number}"
        target = self.make(target, folder=stat.S_ISDIR(found.st_mode))
        # Under a plain name, which no runtime's syntax trips over.
        os.symlink(source, link := f"{self._folder}/bind-{number}")
        self.binds.append(Bind(link, target, read_only))
        for covered in [path for path in self.expected if path.startswith(f"{target}/")]:
            del self.expected[covered], self._mounted[covered]
        self._mounted[target] = descriptor
        (self._fixed.add if fixed else self._fixed.discard)(target)
        self.expected[target] = (found.st_dev, found.st_ino, read_only)

    def empty(self) -> str:
        os.makedirs(path := f"{self._folder}/empty", exist_ok=True)
        return path

    def has(self, target: str) -> bool:
        """In the image or in a mount. Nothing is known of a SIF file."""
        try:
            self.make(target, create=False)
        except OSError:
            return False
        return self.is_folder

    def make(self, target: str, *, folder: bool = True, create: bool = True) -> str:
        """Create it if it is missing, and return its path without symlinks."""
        if not self.is_folder:
            return target
        way, ahead, links = [("", self._mounted["/"])], target.split("/"), 0
        while ahead:
            name, (above, parent) = ahead.pop(0), way[-1]
            if name in ("", ".", ".."):
                way = (way[:-1] or way) if name == ".." else way
                continue
            path = f"{above}/{name}"
            if path in KERNELS and ahead:
                rest = os.path.normpath("/".join([path, *ahead]))
                if not f"{rest}/".startswith(f"{path}/"):
                    way, ahead = way[:1], rest.split("/")
                    continue
                top = next((x for x in self._mounted if rest.startswith(f"{x}/")), "")
                if not top:
                    return rest
                way, ahead = [*way, (top, self._mounted[top])], rest[len(top) :].split("/")
                continue
            within = next((x for x, _ in reversed(way) if x in self._mounted), "/")
            entry = self._mounted.get(path) or self._entry(
                parent, name, folder=folder or any(ahead), fixed=within in self._fixed or not create
            )
            if not stat.S_ISLNK(os.fstat(entry).st_mode):
                way = [*way, (path, entry)]
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            text = os.readlink("", dir_fd=entry)
            way, ahead = way[:1] if text.startswith("/") else way, [*text.split("/"), *ahead]
        return way[-1][0] or "/"

    def confine(self, target: str, *, folder: bool = True) -> None:
        """Make it before any mount, for a runtime that follows its symlinks from the outside."""
        above, names = "", target.strip("/").split("/")
        for depth, name in enumerate(names if self.is_folder else (), 1):
            path, is_folder = f"{above}/{name}", folder or depth < len(names)
            real = self.make(path, folder=is_folder)
            if os.path.islink(self.path + path):
                os.unlink(self.path + path)
                # The links in /proc lead anywhere.
                if f"/{real.split('/')[1]}" in KERNELS:
                    real = self.make(path, folder=is_folder)
                else:
                    os.symlink(os.path.relpath(real, above or "/"), self.path + path)
            above = real.rstrip("/")

    def _entry(self, parent: int, name: str, *, folder: bool, fixed: bool) -> int:
        with contextlib.suppress(FileNotFoundError):
            return self._open(name, os.O_PATH | os.O_NOFOLLOW, parent)
        if fixed:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        with contextlib.suppress(FileExistsError):
            if folder:
                os.mkdir(name, dir_fd=parent)
            else:
                os.mknod(name, dir_fd=parent)
        entry = self._open(name, os.O_PATH | os.O_NOFOLLOW, parent)
        if not stat.S_ISLNK(os.fstat(entry).st_mode):
            os.chmod(f"/proc/self/fd/{entry}", 0o755 if folder else 0o644)
        return entry

    def _open(self, name: str, flags: int, parent: int | None = None) -> int:
        self._opened.append(os.open(name, flags, dir_fd=parent))
        return self._opened[-1]
