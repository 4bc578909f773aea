"""Annotations that would size a job beyond what a ResourceQuota counts."""

import contextlib

import pytest

from sluice.core.resources.pods import PodPolicy
from tests.unit.builders import pod
from tests.unit.fake_api import FakeApi
from vkubelet.mapping import jobs, quotas
from vkubelet.translation.inputs import Refusal


@pytest.mark.parametrize(
    ("option", "limited", "allow", "refused"),
    [
        ("cpus-per-task", "requests.cpu", None, True),
        ("gpus", "requests.nvidia.com/gpu", ["standard"], True),
        ("mem-per-cpu", "memory", None, True),
        ("cpus-per-task", "count/pods", None, False),
        ("cpus-per-task", "cpu", ["standard", "cpus-per-task"], False),
        ("cpus-per-task", "cpu", ["*"], False),
        ("time", "cpu", None, False),
    ],
)
async def test_under_a_quota_only_the_admin_lets_an_annotation_size_a_job(
    option, limited, allow, refused
):
    api, manifest = FakeApi(), pod()
    api.add("resourcequotas", "share", {"namespace": "team"}, spec={"hard": {limited: "4"}})
    manifest["metadata"]["annotations"] = {f"slurm.sluice.dev/{option}": "64"}
    policy = PodPolicy.model_validate({"sbatch": {"*": {"allow": allow}}})
    job = jobs.plan(manifest, [], policy, jobs.Place())
    with pytest.raises(Refusal, match="share") if refused else contextlib.nullcontext():
        await quotas.require_counted(api.items, "team", job.uncounted)
