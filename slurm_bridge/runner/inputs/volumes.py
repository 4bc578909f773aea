"""The pod's volumes on its node, and the mounts that each container makes of them."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Mapping

from slurm_bridge.runner import scratch, shapes
from slurm_bridge.runner.errors import Blocked
from slurm_bridge.runner.inputs import environment, network, projections, shared_paths
from slurm_bridge.runner.network.handle import PodNetwork
from slurm_bridge.runner.sandbox.mounts import Mount


class Volumes:
    def __init__(
        self,
        workload: shapes.Workload,
        account: str,
        facts: environment.Facts,
        joined: PodNetwork,
    ) -> None:
        self._workload, self._facts = workload, facts
        self._written: dict[str, shapes.Volume] = {}
        disk = workload["scratchDir"] or os.environ.get("TMPDIR") or "/tmp"
        self._parents = (disk, scratch.MEMORY)
        self.disk, self._memory = map(scratch.create, self._parents)
        self.private = [os.path.realpath(account)]
        if parent := workload.get("volumeDir"):
            self.private.append(os.path.realpath(f"{parent}/{os.environ['SLURM_JOB_USER']}"))
            # Now, as only a folder that exists can be covered up.
            with contextlib.suppress(OSError):
                os.mkdir(self.private[-1], 0o700)
        homes = {os.path.realpath(home) for home in workload.get("volumeHomes", ())}
        self.private += filter(os.path.isdir, sorted(homes - {*self.private}))
        self._shared_memory = (facts.rank and facts.rank.memory) or self._memory
        projections.make_folders(self._shared_memory, "shm", 0o1777)
        self._files = network.files(workload, joined, facts.rank.hosts if facts.rank else ())
        for path, text in self._files.items():
            with open(f"{self.disk}/{os.path.basename(path)}", "w") as file:
                file.write(text)
                os.fchmod(file.fileno(), 0o644)

    def sync(self, workload: shapes.Workload) -> list[str]:
        """Create or update each volume, and return why some cannot be."""
        self._workload, failures = workload, []
        for name, volume in workload["volumes"].items():
            try:
                self._sync(name, volume)
            except OSError as error:
                failures.append(f'MountVolume.SetUp failed for volume "{name}" : {error}')
        return failures

    def mounts(self, spec: shapes.Container, env: Mapping[str, str]) -> list[Mount]:
        asked = [self._mount(mount, env) for mount in spec["mounts"]]
        given = [Mount(self.disk, os.path.basename(path), path) for path in self._files]
        given.append(Mount(self._shared_memory, "shm", "/dev/shm"))
        targets = {mount.target for mount in asked}
        return [mount for mount in given if mount.target not in targets] + asked

    def variables(self) -> dict[str, str]:
        """Where each volume is, for a pod that has no container to mount it in."""
        found = {}
        for name, volume in self._workload["volumes"].items():
            plain = re.sub("^(kube-api-access)-.*", r"\1", name).upper().replace("-", "_")
            found[f"SLUICE_VOLUME_{plain}"] = self._path(name, volume)
        return found

    def excess(self) -> str:
        """Says which emptyDir has outgrown its limit, if one has."""
        for name, volume in self._workload["volumes"].items():
            limit = volume.get("sizeLimit")
            if limit and scratch.size(self._path(name, volume)) > limit:
                return f'Usage of EmptyDir volume "{name}" exceeds the limit of {limit} bytes.'
        return ""

    def remove(self) -> None:
        for folder, parent in zip((self.disk, self._memory), self._parents):
            scratch.remove(folder)
            scratch.sweep(parent)

    def _sync(self, name: str, volume: shapes.Volume) -> None:
        if "error" in volume:
            raise OSError(volume["error"])
        if self._written.get(name) == volume:
            return
        path = self._path(name, volume)
        if "path" in volume:
            shared_paths.prepare(path, volume["type"], self._shared(volume, path))
        else:
            projections.make_folders(*os.path.split(path), volume.get("mode", 0o777))
            if "files" in volume:
                projections.write(path, volume["files"], self._facts)
        self._written[name] = volume

    def _path(self, name: str, volume: shapes.Volume) -> str:
        if "path" in volume:
            return os.path.realpath(volume["path"])
        return f"{self._memory if volume.get('inMemory') else self.disk}/volume-{name}"

    def _shared(self, volume: shapes.Volume, path: str) -> Mount:
        if volume.get("provisioned"):
            rule: shapes.SharedPath = {"path": volume["path"], "readOnly": False}
            return shared_paths.mount_of(path, [rule], [])
        return shared_paths.mount_of(path, self._workload["sharedPaths"], self.private)

    def _mount(self, asked: shapes.Json, env: Mapping[str, str]) -> Mount:
        name = asked["name"]
        try:
            # What was last written, as a ConfigMap that has been deleted keeps its files.
            volume = self._written[name]
            top = self._path(name, volume)
            path = _sub_path(top, asked.get("subPath") or _expanded(asked, env))
            if "path" in volume:
                mount = self._shared(volume, path)
            else:
                root = os.path.dirname(top)
                mount = Mount(root, os.path.relpath(path, root), "", "files" in volume)
            if not (mount.shared and mount.read_only):
                mode = stat.S_IMODE(os.stat(top).st_mode)
                projections.make_folders(top, os.path.relpath(path, top), mode)
        except (OSError, KeyError) as error:
            message = f'failed to prepare subPath for volumeMount "{name}": {error}'
            raise Blocked("CreateContainerConfigError", message) from None
        read_only = bool(mount.read_only or volume.get("readOnly") or asked.get("readOnly"))
        target = os.path.normpath("/" + asked["mountPath"].lstrip("/"))
        return mount._replace(target=target, read_only=read_only)


def _expanded(mount: shapes.Json, env: Mapping[str, str]) -> str:
    template = mount.get("subPathExpr", "")
    names = re.findall(r"\$\(([^)]*)\)", template.replace("$$", ""))
    if missing := sorted({name for name in names if not env.get(name)}):
        raise Blocked("CreateContainerConfigError", f"missing value for {', '.join(missing)}")
    return environment.expand(template, env)


def _sub_path(top: str, below: str) -> str:
    if not below:
        return top
    if below.startswith("/") or ".." in below.split("/") or "\0" in below:
        raise PermissionError(f"{below!r} must be a relative path without '..'")
    path = os.path.realpath(f"{top}/{below}")
    if not shared_paths.contains(top, path):
        raise PermissionError(f"{below!r} leads out of the volume")
    return path
