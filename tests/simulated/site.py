"""The process beside Kubernetes: the real bridge and installer, the simulated Slurm and hosts."""

import argparse
import asyncio
import base64
import collections
import dataclasses
import pathlib
import socket
import threading

from aiohttp import web

from slurm_bridge import installer
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.runner import formats
from slurm_bridge.server import assembly, main
from slurm_bridge.server.state import monitor
from tests.simulated import simulated_slurm, stage

_TLS = pathlib.Path("bridge-tls")


def address_of(index):
    return f"127.1.{index // 250}.{index % 250 + 1}"


@dataclasses.dataclass
class SimulatedHost:
    name: str
    claim: str | None = None
    boots: int = 1
    reachable: bool = True
    schedulers: list[str] = dataclasses.field(default_factory=list)
    """Those of another cluster."""
    residue: list[str] = dataclasses.field(default_factory=list)
    """What a cleaning fails to remove."""
    history: list[str] = dataclasses.field(default_factory=list)


class Site:
    """Each public method is a request that a benchmark, a test or the manager's "SSH" can make."""

    def __init__(self):
        self._slurm = simulated_slurm.SimulatedSlurm()
        self._hosts, self._bridge = {}, None

    async def ping(self):
        return True

    async def start_bridge(self, files):
        _TLS.mkdir()
        for name, text in files.items():
            (_TLS / name).write_text(text)
        self._bridge = asyncio.create_task(self._serve_bridge())
        threading.Thread(target=_serve_installer, daemon=True).start()

    async def add_nodes(self, count, cpus):
        self._slurm.add_nodes({f"n{i}": address_of(i) for i in range(count)}, cpus)

    async def churn(self, every):
        """End one running job in so many, and drain a node. Say which pods and nodes change."""
        slurm = self._slurm
        ended = [job.id for job in slurm.by_id.values() if job.state == "RUNNING"][::every]
        started = [job_id for old in ended for job_id in slurm.end(old)]
        phases = dict.fromkeys(ended, "Succeeded") | dict.fromkeys(started, "Running")
        await slurm.drain("n0", "an admin's drain")
        pods = {slurm.options[i]["comment"].partition("/")[2]: p for i, p in phases.items()}
        nodes = sorted({slurm.by_id[job_id].nodes[0] for job_id in ended})
        return {"pods": pods, "nodes": nodes, "drained": "n0"}

    async def spools(self, since):
        folders = [options["chdir"] for options in self._slurm.options.values()]
        times = (pathlib.Path(folder, formats.WORKLOAD).stat().st_mtime for folder in folders)
        return {"jobs": len(folders), "written": sum(at >= since for at in times)}

    async def jobs(self, namespace):
        """The states of each pod's jobs."""
        found = collections.defaultdict(dict)
        for job_id, options in self._slurm.options.items():
            own, _, pod = options["comment"].partition("/")
            if own == namespace:
                found[pod][job_id] = self._slurm.by_id[job_id].state
        return found

    async def end_job(self, job_id):
        self._slurm.end(job_id)

    async def add_hosts(self, count):
        indices = range(len(self._hosts), len(self._hosts) + count)
        names = {address_of(i): f"host-{i}" for i in indices}
        self._hosts |= {address: SimulatedHost(name) for address, name in names.items()}
        return names

    async def host(self, address, **changes):
        self._hosts[address] = dataclasses.replace(self._hosts[address], **changes)
        return dataclasses.asdict(self._hosts[address])

    async def check(self, address):
        host = self._hosts[address]
        return {
            "hostname": host.name,
            "addresses": [address],
            "os": "Simulated",
            "architecture": "amd64",
            "cpus": 8,
            "memoryMiB": 16384,
            "python": "3.11.0",
            "claimID": host.claim,
            "bootID": f"boot-{host.boots}",
            "systemd": True,
            "schedulers": host.schedulers,
            "jobs": False,
        }

    async def bootstrap(self, address, claim, plan, **_):
        """A controller's data has the bridge's certificate. Other files start a slurmd."""
        host = self._hosts[address]
        if host.claim != claim:
            host.claim = claim
            host.history.append("bootstrap")
            paths = {pathlib.Path(file["path"]): file["data"] for file in plan["files"]}
            tls = {
                p.name: data for p, data in paths.items() if p.parent.match(wellknown.TLS_FOLDER)
            }
            if tls:
                await self.start_bridge({n: base64.b64decode(d).decode() for n, d in tls.items()})
            elif paths:
                self._slurm.add_nodes({host.name: address}, 8, wellknown.JOINING)
        return {"state": "done", "warning": ""}

    async def clean(self, address, **_):
        host = self._hosts[address]
        if host.residue:
            return {"state": "dirty", "residue": host.residue}
        if host.claim:
            host.claim = None
            host.history.append("clean")
        return {"state": "clean"}

    async def reboot(self, address):
        """The host stays in its old boot until a test raises `boots`."""
        self._hosts[address].history.append("reboot")
        return {"error": ""}

    async def _serve_bridge(self):
        options = argparse.Namespace(address="", port=wellknown.PORT, tls=_TLS)
        options.state, options.poll_seconds = pathlib.Path("bridge"), monitor.TICK_SECONDS
        async with main.serving(options, self._slurm) as service:
            service.configurator.apply = _accept_configuration
            service.pulls.ask = _have_every_image
            await assembly.activate(service, options.state)


async def _have_every_image(request):
    return pb.PullState()


async def _accept_configuration(request):
    """There is no slurm.conf to write, and no daemon to restart."""


def _serve_installer():
    with socket.create_server(("", wellknown.INSTALLER_PORT)) as listener:
        while True:
            installer.serve(listener.accept()[0], _TLS, pathlib.Path("bundles"), ["true"])


def serve():
    site, app = Site(), web.Application()

    async def answer(request):
        method = getattr(site, request.match_info["action"])
        return web.json_response(await method(**await request.json()))

    app.router.add_post("/{action}", answer)
    web.run_app(app, host="127.0.0.1", port=stage.SITE_PORT)


if __name__ == "__main__":
    serve()
