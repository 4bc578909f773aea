"""What Sluice sends to hosts runs on the oldest Python that it promises."""

import asyncio
import contextlib
import importlib
import json
import os

import pytest

from capi_provider.bootstrap import bootstrap_data
from sluice.core.errors import SluiceError
from sluice.lab import commands
from sluice.registration import invitations
from slurm_bridge import archives, bundle
from slurm_bridge.protocol.client import BridgeError, Client
from tests.e2e import harness as h
from tests.support import Authority, free_port


async def test_the_bridge_serves_grpc_on_python_3_9_with_nothing_installed(python, tmp_path):
    authority, port = Authority(tmp_path), free_port()
    (tmp_path / "bridge.pyz").write_bytes(bundle.build())
    flags = ["--address=127.0.0.1", f"--port={port}", f"--tls={tmp_path}", f"--state={tmp_path}"]
    command = [python, "-I", "-S", tmp_path / "bridge.pyz", *flags]
    server = await asyncio.create_subprocess_exec(*command, env={"PATH": str(tmp_path)})
    client = Client("127.0.0.1", authority.identity("vkubelet"), port)
    try:
        async with asyncio.timeout(30):
            while server.returncode is None:
                with contextlib.suppress(BridgeError):
                    async for update in client.watch("nobody"):
                        if "Cannot run scontrol" in update.cluster.error:
                            return
                await asyncio.sleep(0.1)
        pytest.fail("the bridge ended")
    finally:
        await client.close()
        server.kill()
        await server.wait()


def test_the_profiler_measures_on_python_3_9_with_nothing_installed(python, tmp_path):
    h.sluice("profile", "--pack", tmp_path / "profiler.pyz")
    flags = ["--state", tmp_path / "state.json", "--nfd-dir", tmp_path]
    commands.run(python, "-I", "-S", tmp_path / "profiler.pyz", *flags)
    found = json.loads((tmp_path / "state.json").read_text())
    assert found["values"]["threads"]["value"] == os.cpu_count()
    assert "profile.sluice.dev/cost-max-high=true" in (tmp_path / "sluice").read_text()


@pytest.mark.parametrize("package", ["slurm_bridge.runner", "sluice.agent"])
def test_the_runner_and_the_agent_load_on_python_3_9(python, package, tmp_path):
    modules = [package, *getattr(importlib.import_module(package), "NEEDS", ())]
    (tmp_path / "program.pyz").write_bytes(archives.pack(modules, f"{package}.main"))
    script = (
        "import importlib, pkgutil, sys; sys.path[:0] = ['program.pyz']\n"
        f"import {package}.main as m\n"
        f"for found in pkgutil.iter_modules(sys.modules[{package!r}].__path__):\n"
        f"    importlib.import_module('{package}.' + found.name)\n"
        "print(m.main)"
    )
    assert "function main" in commands.run(python, "-I", "-S", "-c", script, cwd=tmp_path)


def test_the_program_that_asks_to_join_runs_on_python_3_9(python):
    invitation = {"server": f"https://127.0.0.1:{free_port()}", "authority": None}
    program = invitations.program(invitation | {"namespace": "default", "token": "t0ken"})
    with pytest.raises(SluiceError, match=r"Cannot use the API server.*refused"):
        commands.run(python, "-I", "-S", "-", "--name=n", stdin=program)


def test_the_program_that_sets_up_slurm_loads_on_python_3_9(python, tmp_path):
    (tmp_path / "setup.pyz").write_bytes(bootstrap_data.setup_program())
    script = (
        "import sys; sys.path[:0] = ['setup.pyz']\n"
        "from sluice.agent.slurm_setup.main import main; print(main)"
    )
    assert "function main" in commands.run(python, "-I", "-S", "-c", script, cwd=tmp_path)
