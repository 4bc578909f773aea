"""A real control plane and the processes beside it. This runs in namespaces of its own."""

import asyncio
import collections
import contextlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import time

import aiohttp

from sluice.core import shipped
from sluice.core.errors import SluiceError
from sluice.core.kube import kubeconfigs
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.lab import cluster_api, commands, layout, scratch
from sluice.lab.build import debian, programs
from tests.simulated import audit

SITE_PORT = 8000
_ROOT = pathlib.Path(__file__).parents[2]
_WEBHOOK_PORT = 9443
_CONTROLLERS = (
    "node-lifecycle-controller,taint-eviction-controller,serviceaccount-controller,"
    "root-ca-certificate-publisher-controller,clusterrole-aggregation-controller"
)


class Stage:
    def __init__(self, folder, starved, *, heartbeats=True, second=False):
        """A second one runs beside the first. It has other ports, and shares etcd and the site."""
        self._offset = 10 if second else 0
        self._server = f"https://{layout.ADDRESS}:{layout.API_PORT + self._offset}"
        self.folder, self.patience = folder, 3600 if starved else 600
        # For so long nothing must be written, for the work to count as done.
        self.lull_seconds = 15 if starved else 3
        # A leader that gets no processor for three quarters of its Lease starts afresh.
        self._election = ["--lease-seconds=600"] if starved else []
        self._grace = [] if heartbeats and not starved else ["--node-monitor-grace-period=1h"]
        self.audit = audit.Log(folder / "audit.log")
        self._binaries = programs.kubernetes()
        self._processes = {}

    async def __aenter__(self):
        scratch.write_keys(self.folder, self._server)
        own = []
        if self._offset:
            (self.folder / "outside").replace(self.folder / "inside")
            own = ["--etcd-prefix=/second", f"--secure-port={layout.API_PORT + self._offset}"]
        else:
            scratch.raise_loopback()
            self.start("etcd", *scratch.etcd(self.folder, debian.trees().servers))
        (self.folder / "audit.json").write_text(json.dumps(audit.POLICY))
        auditing = ["--audit-policy-file=audit.json", "--audit-log-path=audit.log"]
        auditing.append("--audit-log-maxsize=100000")
        self.start("kube-apiserver", *scratch.api_server(self._binaries), *auditing, *own)
        self.api = Client(Credentials(self.folder / "inside"))
        await self.until("the API server", lambda: self.api.fetch("GET", "/readyz"))
        self.start(
            "kube-controller-manager",
            self._binaries / "kube-controller-manager",
            *("--kubeconfig=inside", "--leader-elect=false", "--secure-port=0"),
            *(f"--controllers={_CONTROLLERS}", "--root-ca-file=ca.crt"),
            *("--kube-api-qps=500", "--kube-api-burst=500", *self._grace),
        )
        self.kubectl("apply", "--server-side", "--kustomize", shipped.CONFIG)
        self.kubectl("wait", "--for=condition=Established", "--timeout=300s", "crd", "--all")
        published = "/api/v1/namespaces/default/configmaps/kube-root-ca.crt"
        await self.until("the controller manager", lambda: self.api.fetch("GET", published))
        return self

    async def __aexit__(self, *_):
        await self.api.__aexit__()
        for name in reversed(list(self._processes)):
            self.kill(name)

    def start(self, name, *argv):
        with (self.folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(
                list(map(str, argv)),
                cwd=self.folder,
                env=os.environ | {"PYTHONPATH": str(_ROOT)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def start_module(self, name, module, *words):
        self.start(name, sys.executable, "-m", module, *words)

    def start_vkubelet(self):
        flags = [f"--kubeconfig={self.account('sluice-vkubelet')}", f"--address={layout.ADDRESS}"]
        flags += ["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]
        flags.append(f"--port={10250 + self._offset}")
        if not self._offset:  # The directory's port is fixed.
            flags.append(f"--pod-addresses={layout.SLURM_POD_NETWORK}")
        self.start_module("vkubelet", "sluice.cli", "vkubelet", *flags, *self._election)

    def start_manager(self):
        flags = [f"--kubeconfig={self.account('sluice-manager')}", "--work-dir=manager"]
        self.start_module("manager", "tests.simulated.manager", "manager", *flags, *self._election)

    async def start_cluster_api(self):
        built, port = programs.cluster_api(), _WEBHOOK_PORT + self._offset
        manifests = self.kubectl("kustomize", built / "core/default")
        self.apply(cluster_api.without_pods(manifests, port, self.folder / "ca.crt"))
        self.kubectl("wait", "--for=condition=Established", "--timeout=300s", "crd", "--all")
        flags = cluster_api.flags(self.account("capi-manager", "capi-system"), port)
        flags += [f"--webhook-cert-dir={self.folder}", "--webhook-cert-name=tls.crt"]
        self.start("cluster-api", built / "bin/core", *flags, "--webhook-key-name=tls.key")
        ready = f"http://127.0.0.1:{port + 100}/readyz"
        await self.until("Cluster API", lambda: _call("GET", ready))

    def kill(self, name):
        process = self._processes.pop(name)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def kubectl(self, *words, stdin=None):
        flags = ["--kubeconfig=inside", "--cache-dir=cache"]
        program = self._binaries / "kubectl"
        return commands.run(program, *flags, *words, stdin=stdin, cwd=self.folder)

    def apply(self, objects):
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})
        self.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=document)

    def account(self, name, namespace="sluice-system"):
        """A kubeconfig under the shipped RBAC, and under the API server's fair queueing."""
        path = self.folder / f"{name}.kubeconfig"
        if not path.exists():
            token = self.kubectl("create", "token", name, f"-n={namespace}", "--duration=24h")
            authority = (self.folder / "ca.crt").read_text()
            path.write_text(kubeconfigs.render(name, self._server, authority, token.strip()))
        return path

    async def site(self, action, **request):
        """Act on the simulated Slurm."""
        return json.loads(await _call("POST", f"http://127.0.0.1:{SITE_PORT}/{action}", request))

    def peak_megabytes(self, name):
        if "No longer sure of the Lease" in (self.folder / f"{name}.log").read_text():
            raise SluiceError(f"{name} lost its Lease. On a busy machine, pass --starved.")
        status = pathlib.Path(f"/proc/{self._processes[name].pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def cpu_seconds(self):
        return collections.Counter({name: _cpu(p.pid) for name, p in self._processes.items()})

    async def until(self, what, probe, progress=lambda: ""):
        deadline = time.monotonic() + self.patience
        while True:
            try:
                result = probe()
                if await result if asyncio.iscoroutine(result) else result:
                    return
                cause = progress()
            except (SluiceError, aiohttp.ClientError) as error:
                cause = str(error)
            for name, process in self._processes.items():
                if process.poll() is not None:
                    log = commands.tail((self.folder / f"{name}.log").read_text())
                    raise SluiceError(f"{name} has ended:\n{log}")
            if time.monotonic() > deadline:
                remedy = "On a busy machine, pass --starved. --logs keeps the logs."
                raise SluiceError(f"Waited {self.patience} s for {what}. {cause} {remedy}")
            await asyncio.sleep(0.1)


async def _call(method, url, body=None):
    async with aiohttp.request(method, url, json=body, raise_for_status=True) as response:
        return await response.read()


def _cpu(pid):
    """With its children's: etcd runs under unshare, and the bridge has its spool worker."""
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    own = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    stats = pathlib.Path("/proc").glob("[0-9]*/stat")
    children = (p.parent.name for p in stats if _parent(p) == str(pid))
    return own + sum(map(_cpu, children))


def _parent(stat):
    try:
        return stat.read_text().rpartition(")")[2].split()[1]
    except OSError:
        return ""
