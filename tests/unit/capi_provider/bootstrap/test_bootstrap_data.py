import base64
import json
import os
import re
import socket
import subprocess

import pytest
import yaml

from capi_provider.bootstrap import bootstrap_data, conf
from capi_provider.infrastructure import cloud_config
from sluice.agent.slurm_setup import nodes, paths
from sluice.agent.slurm_setup.orders import Order
from sluice.core import pki
from sluice.core.resources.bootstrap import Role, SlurmConfigSpec
from tests.unit.builders import plane_spec

AUTHORITY = pki.new_authority("test")


def render(plane=None, **config):
    facts = bootstrap_data.ClusterFacts(
        plane or plane_spec(), b"\0key", AUTHORITY, ["10.0.0.1"], "/state"
    )
    return bootstrap_data.render(SlurmConfigSpec.model_validate(config), facts)


def files(text):
    plan = cloud_config.read({"value": text.encode()}, {})
    return {item["path"]: base64.b64decode(item["data"]) for item in plan.steps["files"]}


def order(plane=None, **config):
    return Order(**json.loads(files(render(plane, **config))[paths.ORDER]))


@pytest.mark.parametrize("role", Role)
def test_no_machine_gets_the_authoritys_key(role):
    written = files(render(role=role))
    assert written["/etc/sluice/slurm/munge.key"] == b"\0key"
    assert AUTHORITY.key.encode() not in b"".join(written.values())


def test_a_compute_node_joins_drained_with_its_shape():
    options = nodes.slurmd_options(order(cpus=4, memoryMiB=64, features=["a", "b"]))
    assert "--conf-server 10.0.0.1" in options
    assert "'State=DRAIN Reason=sluice:joining CPUs=4 RealMemory=64 Feature=compute,a,b'" in options


def test_users_files_are_never_templates():
    text = "## template: jinja\n{{ 7 * 6 }} {% x %} é"
    assert files(render(files=[{"path": "/f", "content": text}]))["/f"].decode() == text


def test_daemons_wait_for_the_shared_mounts():
    text = render(plane_spec(mounts=[{"path": "/home", "source": "nfs:/home"}]))
    assert yaml.safe_load(text)["mounts"] == [
        ["nfs:/home", "/home", "nfs", "defaults,nofail", "0", "0"]
    ]
    assert (
        b"RequiresMountsFor=/var/lib/sluice/slurm /home"
        in files(text)["/etc/systemd/system/slurmd.service.d/sluice.conf"]
    )


@pytest.mark.parametrize("bad", ["false\necho unreached", "exit 4", "echo 'unclosed"])
def test_a_failing_command_stops_the_rest_and_is_named(bad):
    lines = yaml.safe_load(render(preCommands=["echo first; exit 0", bad]))["runcmd"]
    script = "\n".join([*lines[:4], "echo unreached"])
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.returncode > 0) == ("first\n", True)
    assert "preCommands[1] ended with exit status" in done.stderr


def test_a_node_with_a_full_host_name_registers_under_the_short_one(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "host-2.lab.test")
    assert "-N host-2 " in nodes.slurmd_options(order())


@pytest.mark.parametrize(("total", "reserve"), [(512, 64), (16384, 1024), (1 << 21, 16384)])
def test_a_node_keeps_memory_for_the_system(monkeypatch, total, reserve):
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": total, "SC_PAGE_SIZE": 1 << 20}.get)
    assert f"RealMemory={total - reserve}'" in nodes.slurmd_options(order())


@pytest.mark.parametrize("role", Role)
def test_with_x11_no_machine_tracks_processes_in_the_way_that_slurm_refuses(role):
    spec = plane_spec(settings={"prologflags": "Alloc,x11"})
    text = conf.render(spec, conf.Site("hpc", "/state", []))["slurm.conf"]
    (included,) = re.findall(rf"Include {paths.SETTINGS}/(.*)", text)
    written = nodes.confinement_files(order(spec, role=role, confinement="Never"), (24, 11))
    assert "ProctrackType=proctrack/pgid" in written[included]


@pytest.mark.parametrize(
    ("role", "daemon"),
    [("Compute", "slurmd"), ("Controller", "slurmctld"), ("Controller", "slurmdbd")],
)
def test_daemons_restart_after_every_crash_and_slurmdbd_may_take_its_time(role, daemon):
    lines = files(render(role=role))[f"{paths.UNITS}/{daemon}.service.d/sluice.conf"].split()
    assert {b"Restart=on-failure", b"StartLimitIntervalSec=0"} <= set(lines)
    assert (b"TimeoutSec=infinity" in lines) == (daemon == "slurmdbd")


def test_the_bridge_and_its_jobs_use_the_chosen_programs():
    written = files(render(role="Controller", python="/opt/py/bin/python3"))
    unit = written[f"{paths.UNITS}/sluice-bridge.service"].decode()
    assert f"PATH={paths.COMMANDS}:" in unit and f"ExecStart={paths.COMMANDS}/python3 " in unit
    assert written[f"{paths.PROGRAMS}/python"] == b"/opt/py/bin/python3"


def test_only_compute_nodes_of_a_cluster_for_pods_need_apptainer():
    for_pods = plane_spec(pods={"accounts": {"*": "lab1"}})
    assert order(for_pods).needs_apptainer
    others = [order(), order(for_pods, role="Login"), order(for_pods, apptainer="Optional")]
    assert not any(item.needs_apptainer for item in others)


def test_the_firewall_follows_the_clusters_ports():
    spec = plane_spec(settings={"SlurmdPort": 7000, "SrunPortRange": "61000-63000"})
    assert order(spec).ports == ["7000", "61000-63000"]
    assert order(role="Controller").ports == ["6817", "6819"]
