import base64
import json
import subprocess

import pytest
import yaml

from capi_provider.infrastructure import cloud_config
from capi_provider.slurm import bootstrap_data, paths
from capi_provider.slurm.onhost import nodes
from capi_provider.slurm.onhost.orders import Order
from sluice import pki
from sluice.resources.bootstrap import Role, SlurmConfigSpec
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
