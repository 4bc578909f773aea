"""KubeRay's operator on a kubelet, with Ray's head and workers on Slurm."""

import json
import os

import pytest

from tests.e2e.programs import images, teams

pytestmark = pytest.mark.slow

# An actor takes a whole worker. One of them fetches an object that the other holds.
COMPUTE = """
import json, ray
ray.init("auto", log_to_driver=False)

@ray.remote(num_cpus=1)
class Worker:
    def count(self):
        return list(range(10**6))
    def add(self, numbers):
        return sum(numbers)
    def limits(self):
        return ray._private.utils.get_num_cpus(), ray._common.utils.get_system_memory()

one, other = Worker.remote(), Worker.remote()
total = other.add.remote(one.count.remote())
print(json.dumps(ray.get([total, one.limits.remote(), other.limits.remote()], timeout=120)))
"""


@pytest.fixture
def operator(tmp_path):
    """In the labelled namespace, from its makers' manifests but with the lab's image."""
    images.push("ray:2.61.0")
    theirs = os.path.relpath(images.push("kuberay:1.8.0") / "manifests/default", tmp_path)
    image = "/spec/template/spec/containers/0/image"
    change = [{"op": "replace", "path": image, "value": "lab.test/kuberay:1.8.0"}]
    patch = {"target": {"kind": "Deployment"}, "patch": json.dumps(change)}
    overlay = {"resources": [theirs], "namespace": teams.NAMESPACE, "patches": [patch]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    teams.run("apply", "--server-side", "--kustomize", tmp_path)
    yield
    teams.run("delete", "--kustomize", tmp_path, "--timeout=90s")


def test_its_workers_compute_together_and_see_their_limits(operator):
    assert teams.on_kubelet(*teams.until_ready("app.kubernetes.io/component=kuberay-operator"))
    teams.apply("ray.yaml")
    assert teams.accounts(teams.until_ready("ray.io/cluster=sums", 3, 180)) == ["lab1"] * 3
    answer = teams.run("exec", "service/sums-head-svc", "--", "python", "-c", COMPUTE)
    assert json.loads(answer.splitlines()[-1]) == [sum(range(10**6)), [1, 2 << 30], [1, 2 << 30]]
