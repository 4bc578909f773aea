"""Makes a run of a container from its spec: the image, the variables, the mounts, the command."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import threading
from typing import Protocol

from slurm_bridge.runner import scratch, shapes
from slurm_bridge.runner.errors import Blocked, StartError
from slurm_bridge.runner.images import fetching, names, pruning
from slurm_bridge.runner.images.caches import Image
from slurm_bridge.runner.inputs import environment, fabric, gpus, network
from slurm_bridge.runner.inputs.volumes import Volumes
from slurm_bridge.runner.lifecycle.consoles import Console
from slurm_bridge.runner.lifecycle.runs import Run
from slurm_bridge.runner.network.handle import PodNetwork
from slurm_bridge.runner.processes import Command
from slurm_bridge.runner.sandbox import apptainer, engines, limits, mounts, sandboxes, scripts
from slurm_bridge.runner.users import choosing, identities, tracing

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Tell(Protocol):
    def __call__(self, reason: str, message: str, *, warning: bool = False) -> None: ...


class Runtime:
    """What all the pod's containers share."""

    def __init__(self, spool: str, workload: shapes.Workload, facts: environment.Facts) -> None:
        gang = [line.partition("\t")[0] for line in facts.rank.hosts] if facts.rank else []
        self.network = PodNetwork(workload, facts.node_address, gang, network.node_resolvers())
        self.spool, self.workload = spool, workload
        self.facts = facts._replace(address=self.network.address)
        self.account, self.use = os.path.dirname(os.path.dirname(spool)), pruning.Use()
        self.volumes = Volumes(workload, self.account, self.facts, self.network)
        self._choosing = threading.Lock()
        self._choice: tuple[engines.Engine, bool] | None = None
        shared = workload["shareProcesses"] and self.node.has_user_namespaces
        self.pause = sandboxes.Pause(self.volumes.disk, self.network) if shared else None

    @functools.cached_property
    def node(self) -> choosing.Node:
        contained = self.workload["modules"] is None
        possible = contained and (self.network.own or identities.are_possible())
        machine = "" if tracing.AVAILABLE else "the node is not x86-64"
        return choosing.Node(possible, self.network.unanswered or machine)

    def engine(self) -> tuple[engines.Engine, bool]:
        """With whether the runner can join its containers' namespaces."""
        with self._choosing:
            if self._choice is None:
                engine = engines.find(self.workload.get("runtime", {}))
                # The others make no root that the kernel's overlay could be put on.
                joins = engine.name == engines.APPTAINER and (
                    self.node.has_user_namespaces or self._makes_user_namespaces(engine)
                )
                self._choice = engine, joins
            return self._choice

    def _makes_user_namespaces(self, engine: engines.Engine) -> bool:
        try:
            apptainer.empty(engine, f"{self.volumes.disk}/trial").release()
        except StartError:
            return False
        return True


class Launch:
    """Making one raises Blocked while something is missing. Nothing has run by then."""

    def __init__(
        self,
        runtime: Runtime,
        spec: shapes.Container,
        fresh_since: float,
        tell: Tell,
    ) -> None:
        self._runtime, self._spec = runtime, spec
        self.reference = spec["image"]
        self._sandbox: sandboxes.Sandbox | None = None
        self._folder = f"{runtime.volumes.disk}/run-{os.urandom(6).hex()}"
        self.message_file = f"{self._folder}/termination-log"
        if spec["error"]:
            raise Blocked(*spec["error"])
        rank = runtime.facts.rank
        self._in_image = runtime.workload["modules"] is None
        self._script = runtime.workload.get("script") if spec["role"] == "main" else None
        self._gpus = gpus.Share("", {})
        if self._in_image or not self._script:
            seat = rank.seat if rank else (0, 1)
            self._gpus = gpus.share(spec, runtime.workload, os.environ, seat)
        mains = (item["name"] for item in runtime.workload["containers"] if item["role"] == "main")
        # A rank has one connection to Slurm's process manager.
        self._mpi = rank.mpi if rank and spec["name"] == next(mains) else None
        cluster = runtime.network.cluster
        given = runtime.workload["serviceEnv"] | (cluster["serviceEnv"] if cluster else {})
        given |= rank.variables if rank else {}
        given |= {"LOCAL_RANK": "0"} if rank and self._gpus.apart else {}
        if self._script and self._in_image:
            given |= {name: text for name, text in os.environ.items() if name.startswith("SLURM")}
        self._delegated = self._in_image and not runtime.engine()[1]
        if self._delegated:
            # Loaded only now, as most sites never need it.
            from slurm_bridge.runner.sandbox.delegated import shortfalls

            engine = runtime.engine()[0]
            shortfalls.require_none(engine, runtime.workload, spec, runtime.network)
            tell(shortfalls.REASON, shortfalls.summary(engine, runtime.network))
        elif runtime.workload["shareProcesses"] and not runtime.pause:
            message = (
                "shareProcessNamespace needs a user namespace, which only the runtime may make."
            )
            raise Blocked("UnsupportedByRuntime", message, final=True)
        self.image = self._fetch(fresh_since, tell) if self._in_image else Image("", {})
        self._config = self.image.config or {}
        self._env, command, args = environment.resolve(spec, given, runtime.facts)
        if self._script:
            folder = "" if self._in_image else self._folder
            command = scripts.command(self._script["text"], f"{folder}/{scripts.FILE}")
        self._argv = entrypoint(command, args, self.image.config)
        if not self._argv:
            message = "Neither the container nor its image has a command. Set `command`."
            raise Blocked("CreateContainerError", message)
        self._mounts = runtime.volumes.mounts(spec, self._env) if self._in_image else []
        self._user = self._choose_user()
        if self._user.shortfall:
            tell(*self._user.shortfall, warning=True)
        self._fabric = fabric.find(runtime.workload.get("hostLibraries", []))
        if shortfall := fabric.shortfall(self._fabric) if spec.get("rdma") else "":
            tell("NoFabric", shortfall, warning=True)
        self._limits: limits.Limits | None = None

    def start(self, console: Console) -> Run:
        os.mkdir(self._folder)
        with open(self.message_file, "w") as file:
            os.fchmod(file.fileno(), 0o666)
        if self._script:
            with open(f"{self._folder}/{scripts.FILE}", "w") as file:
                file.write(self._script["text"])
                os.fchmod(file.fileno(), 0o755)
        folder = self._spec["workingDir"]
        if self._in_image:
            self._sandbox, env = self._in_its_image()
            folder = os.path.join("/", folder or self._config.get("WorkingDir") or "")
        else:
            modules = self._runtime.workload["modules"] or []
            self._sandbox = (
                scripts.Batch(modules, self._env) if self._script else sandboxes.OnNode(modules)
            )
            places = self._runtime.volumes.variables()
            env = {**os.environ, **places, "SLUICE_TERMINATION_LOG": self.message_file}
            folder = folder or self._folder
        env = (self._mpi.variables if self._mpi else {}) | env
        env = self._gpus.applied_to(env | self._env, in_image=self._in_image)
        env = self._fabric.applied_to(env) if self._in_image else env
        command = Command(self._argv, env, folder, self._mpi.descriptors if self._mpi else ())
        command = command._replace(umask=self._script["umask"]) if self._script else command
        return Run(self._spec, self._sandbox, command, console, self._stop_signal(), self._limits)

    def release(self) -> None:
        if self._sandbox:
            self._sandbox.release()

    def remove(self) -> None:
        if self._sandbox:
            self._sandbox.await_end()
        scratch.remove(self._folder)

    def _fetch(self, fresh_since: float, tell: Tell) -> Image:
        runtime, name = self._runtime, self.reference
        if names.is_local(name):
            image = Image(name, apptainer.oci_configuration(runtime.engine()[0], name), sif=name)
            tell("Pulled", fetching.present(name))
            return image
        order = fetching.order_for(self._spec, runtime.workload, fresh_since, [os.uname().machine])
        return fetching.fetch(runtime.account, order, runtime.use, tell)

    def _choose_user(self) -> choosing.User:
        security, of_image = self._spec.get("security"), self._config.get("User") or ""
        # A plain SIF file names no user, and PMIx knows a rank by its uid.
        unnamed = self.image.config is None or not self._in_image
        stays = unnamed or (self._mpi and self._mpi.mounts)
        # The account is never root, so it meets runAsNonRoot.
        if security is None or self._delegated or (stays and security["user"] is None):
            return choosing.account(of_image)
        return choosing.choose(security, of_image, self._runtime.node)

    def _in_its_image(self) -> tuple[sandboxes.Sandbox, dict[str, str]]:
        spec, runtime, disk = self._spec, self._runtime, self._runtime.volumes.disk
        message = mounts.Mount(disk, os.path.relpath(self.message_file, disk), spec["messagePath"])
        memory = spec["memoryLimit"] or int(runtime.facts.memory)
        cpus, folder = spec.get("cpuLimit") or runtime.facts.cpu, f"{self._folder}/cgroup"
        self._limits = limits.Limits(folder, memory, cpus)
        cgroup = mounts.Mount(disk, os.path.relpath(folder, disk), limits.TARGET, read_only=True)
        for_mpi = self._mpi.mounts if self._mpi else []
        everything = [cgroup, *self._mounts, message, *self._fabric.mounts, *for_mpi]
        if self._script:
            path = os.path.relpath(f"{self._folder}/{scripts.FILE}", disk)
            everything.append(mounts.Mount(disk, path, f"/{scripts.FILE}", read_only=True))
        hostname = runtime.workload["hostname"] or os.uname().nodename
        sandbox = (self._by_runtime if self._delegated else self._by_runner)(everything, hostname)
        given = {"PATH": _PATH, "HOSTNAME": hostname, "APPTAINER_CONTAINER": self.reference}
        declared = dict(item.partition("=")[::2] for item in self._config.get("Env") or [])
        if names.is_local(spec["image"]):
            engine, flags = runtime.engine()[0], () if self._delegated else ("--userns",)
            declared |= apptainer.scripted_variables(engine, self.image.sif, self._folder, *flags)
        return sandbox, given | declared

    def _by_runner(self, wanted: list[mounts.Mount], hostname: str) -> sandboxes.Sandbox:
        runtime = self._runtime
        processes = runtime.pause.processes if runtime.pause else None
        return sandboxes.InImage(
            runtime.engine()[0],
            self.image,
            self._folder,
            mounts.Plan(wanted, read_only_root=self._spec["readOnlyRoot"], processes=processes),
            hostname=hostname,
            user=self._user,
            pause=runtime.pause,
            network=runtime.network,
            devices=engines.Devices(self._gpus.vendor, self._fabric.devices),
            own_users=runtime.node.has_user_namespaces,
        )

    def _by_runtime(self, wanted: list[mounts.Mount], hostname: str) -> sandboxes.Sandbox:
        from slurm_bridge.runner.sandbox.delegated import commands, sandboxes

        runtime = self._runtime
        request = commands.Request(
            runtime.engine()[0],
            self._folder,
            wanted,
            engines.Devices(self._gpus.vendor, self._fabric.devices),
            hostname,
            self._spec["readOnlyRoot"],
            runtime.volumes.private,
        )
        return sandboxes.Delegated(request, self.image, self._user.name, runtime.network)

    def _stop_signal(self) -> int:
        name = str(self._config.get("StopSignal") or "").upper()
        with contextlib.suppress(KeyError, ValueError):
            plain = f"SIG{name.removeprefix('SIG')}"
            return signal.Signals(int(name)) if name.isdecimal() else signal.Signals[plain]
        return signal.SIGTERM


def entrypoint(command: list[str], args: list[str], config: shapes.Json | None) -> list[str]:
    if command:
        return command + args
    if config is None:
        return ["/.singularity.d/runscript", *args]
    return [*(config.get("Entrypoint") or []), *(args or config.get("Cmd") or [])]
