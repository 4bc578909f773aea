"""Brings an image from its registry into a cache, and fetches only the layers that no cache has."""

from __future__ import annotations

import concurrent.futures
import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import PullError, TooLarge, Unreachable
from slurm_bridge.runner.images import caches, layers, merging, names, pruning, registries, seals

MAX_LAYERS = 256
DEFAULT_LIMIT_GIB = 100
_AT_ONCE = 3
# Of a layer in the cache to its size in the registry.
_USUAL_GROWTH = 3
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_SETTINGS = {"Env": list, "Entrypoint": list, "Cmd": list, "WorkingDir": str, "User": str}


class Pull:
    def __init__(
        self,
        order: shapes.Pull,
        known: Sequence[caches.Cache],
        tell: Callable[[str], None],
        most_bytes: float = float("inf"),
    ) -> None:
        """It writes to the first cache, and raises TooLarge rather than fetch over `most_bytes`."""
        self._order, self._known, self._tell, self._most = order, known, tell, most_bytes
        self._folder = known[0].folder
        self._limit = int(order["settings"].get("cacheGiB", DEFAULT_LIMIT_GIB) * 2**30)
        # What the cache is pruned to. One image may exceed that, where the admin has set no limit.
        self._aim = self._limit
        self._use = pruning.Use()
        self._fetched = self._wanted = self._written = 0
        self._failed = False

    def run(self) -> None:
        name = names.parse(self._order["image"])
        assert name is not None
        # Where there is a limit, there is also another place to try from.
        failures, patience = [], 10 if self._most < float("inf") else 30
        try:
            for registry in registries.sources(name, self._order, patience):
                try:
                    return self._with_room(name, registry)
                except TooLarge:
                    raise
                except PullError as error:
                    failures.append(error)
        finally:
            self._use.end()
        kind = Unreachable if isinstance(failures[-1], Unreachable) else PullError
        raise kind("; ".join(dict.fromkeys(map(str, failures))))

    def _with_room(self, name: names.Name, registry: registries.Registry) -> None:
        """A quota may be lower than the cache's limit."""
        while True:
            try:
                return self._pull(name, registry)
            except OSError as error:
                message = f"the cache {self._folder} cannot be used: {error}"
                if error.errno not in pruning.FULL:
                    raise PullError(message) from None
                held = pruning.size(self._folder) + self._written
                made_room = pruning.make_room(self._folder)
                if not made_room:
                    # Or its own layers would keep the account's pods from their spools.
                    self._use.withdraw()
                    pruning.make_room(self._folder)
                if error.errno == errno.EDQUOT:
                    pruning.note_quota(self._folder, held)
                if not made_room:
                    remedy = "Free some room there, or set spec.pods.spoolDir to a larger folder"
                    raise PullError(f"{message}. It is full. {remedy}") from None
            except _MALFORMED as error:
                raise PullError(
                    f"the registry's answer is not an image's ({error!r:.200})"
                ) from None

    def _pull(self, name: names.Name, registry: registries.Registry) -> None:
        # This node's clock may be behind the one that has dated the pod.
        began = max(time.time(), self._order["freshSince"])
        self._make_folders()
        if "cacheGiB" not in self._order["settings"]:
            self._aim = min(self._limit, pruning.capacity(self._folder) // 2)
        records = self._unchanged(name, registry) or self._resolve(name, registry)
        for machine, record in records.items():
            file = caches.record_name(self._order["key"], machine, registry.login)
            with seals.writing(f"{self._folder}/{file}", record | {"pulledAt": began}):
                pass
        pruning.prune(self._folder, self._aim)

    def _unchanged(self, name: names.Name, registry: registries.Registry) -> dict[str, shapes.Json]:
        """The records that the caches have, if they are whole and the name has not moved."""
        records = {}
        for machine in self._order["machines"]:
            record = caches.record_of(self._known, self._order, machine)
            if not (record and "tree" in record and caches.image_of(self._known, record)):
                return {}
            records[machine] = record
        current = f"{name.repository}@{registry.digest_of(name.version)}"
        return records if {record["id"] for record in records.values()} == {current} else {}

    def _resolve(self, name: names.Name, registry: registries.Registry) -> dict[str, shapes.Json]:
        top, digest = registry.manifest(name.version)
        records: dict[str, shapes.Json] = {}
        for machine in self._order["machines"]:
            try:
                manifest, own = _for_machine(registry, top, digest, machine)
            except _Lack as lack:
                records[machine] = {"lack": str(lack)}
                continue
            tree = caches.file_name("tree", own)
            self._complete(registry, manifest, tree)
            records[machine] = {"tree": tree, "id": f"{name.repository}@{digest}"}
        if all(lacks := [record.get("lack") for record in records.values()]):
            raise PullError(lacks[0])
        return records

    def _make_folders(self) -> None:
        os.makedirs(os.path.dirname(self._folder), exist_ok=True)
        for folder, mode in ((self._folder, 0o755), (f"{self._folder}/{pruning.USES}", 0o1777)):
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder)
                os.chmod(folder, os.stat(folder).st_mode & 0o2000 | mode)

    def _complete(self, registry: registries.Registry, manifest: shapes.Json, tree: str) -> None:
        if "layers" not in manifest:
            raise PullError("it has Docker's first kind of manifest, or is no image. Build it anew")
        if len(manifest["layers"]) > MAX_LAYERS:
            raise PullError(f"it has over {MAX_LAYERS} layers")
        files = [
            caches.file_name("layer", registries.checked(x["digest"])) for x in manifest["layers"]
        ]
        found = {file: caches.locate(self._known, file) for file in (tree, *files)}
        self._use.hold(x[0] if x else f"{self._folder}/{file}" for file, x in found.items())
        missing = {file: x for file, x in zip(files, manifest["layers"]) if not found[file]}
        self._fetched, self._written, self._failed = 0, 0, False
        self._wanted = sum(abs(descriptor["size"]) for descriptor in missing.values())
        if self._wanted > self._limit:
            raise self._over_limit()
        if self._wanted > self._most:
            raise TooLarge
        config = None if found[tree] else _settings(registry.configuration(manifest["config"]))
        if missing:
            pruning.prune(self._folder, self._aim - _USUAL_GROWTH * self._wanted)
        with concurrent.futures.ThreadPoolExecutor(_AT_ONCE) as pool:
            largest_first = sorted(missing.items(), key=lambda item: -item[1]["size"])
            work = [pool.submit(self._fetch, registry, *item) for item in largest_first]
            try:
                for done in concurrent.futures.as_completed(work):
                    done.result()
            except BaseException:
                self._failed = True
                raise
        if config is not None:
            self._merge(tree, {"config": config, "layers": files})

    def _fetch(self, registry: registries.Registry, file: str, descriptor: shapes.Json) -> None:
        def counted() -> Iterator[bytes]:
            for data in registry.blob(descriptor):
                self._fetched += len(data)
                quarters = 4 * self._fetched // self._wanted
                self._tell(f"{min(quarters, 3) * 25}% of {self._wanted / 1e6:,.0f} MB")
                yield data

        with open(f"{self._folder}/lock-{file}", "wb") as lock:
            # Where there are no locks, two pulls may each fetch a layer, which does no harm.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._claim(0)
            if not caches.locate(self._known, file):
                layers.store(f"{self._folder}/{file}", counted(), self._claim)

    def _claim(self, size: int) -> None:
        self._written += size
        if self._failed:
            raise PullError("another layer has failed")
        if self._written > self._limit:
            raise self._over_limit()
        if self._written > 4 * _USUAL_GROWTH * self._most:
            raise TooLarge

    def _over_limit(self) -> PullError:
        limit = f"{self._limit / 2**30:g} GiB"
        return PullError(f"it exceeds the cache's {limit}. Ask for more spec.pods.images.cacheGiB")

    def _merge(self, tree: str, notes: shapes.Json) -> None:
        merger = merging.Merger()
        for number, name in enumerate(notes["layers"], 1):
            if (found := caches.locate(self._known, name)) is None:
                raise PullError("one of its layers has just been removed from the cache")
            merger.apply(number, layers.entries(*found))
        with seals.writing(f"{self._folder}/{tree}", notes) as file:
            merger.write(file)


class _Lack(Exception):
    pass


def _for_machine(
    registry: registries.Registry, top: shapes.Json, digest: str, machine: str
) -> tuple[shapes.Json, str]:
    if "manifests" not in top:
        return top, digest
    platforms = [(item.get("platform") or {}, item["digest"]) for item in top["manifests"]]
    linux = [item for item in platforms if item[0].get("os", "linux") == "linux"]
    wanted = names.ARCHITECTURES.get(machine, machine)
    fitting = [item for item in linux if item[0].get("architecture", wanted) == wanted]
    if not fitting:
        offered = ", ".join(
            sorted({f"{x.get('os')}/{x.get('architecture')}" for x, _ in platforms})
        )
        raise _Lack(f"it is for {offered:.200}, and not for linux/{wanted}")
    # Every processor of a kind runs the plainest variant.
    plainest = min(fitting, key=lambda item: (not item[0], item[0].get("variant", "")))
    return registry.manifest(registries.checked(plainest[1]))


def _settings(configuration: shapes.Json) -> shapes.Json:
    if "rootfs" not in configuration:
        raise PullError("it is not a container image")
    given = configuration.get("config") or {}
    found = {name: given[name] for name in (*_SETTINGS, "StopSignal") if given.get(name)}
    for name, value in found.items():
        words = value if isinstance(value, list) else [value]
        if not isinstance(value, _SETTINGS.get(name, str)) or {*map(type, words)} != {str}:
            raise PullError(f"its {name} is malformed")
    return found
