"""Pulls, the caches, and the tree that an image's layers give."""

import contextlib
import json
import os
import random
import re
import shutil

import pytest

from sluice.lab import layout
from tests import layering
from tests.e2e import api, publishing
from tests.e2e import harness as h
from tests.layering import entry

PRIVATE = f"lab.test:{layout.PRIVATE_REGISTRY_PORT}"
# With each file's kind, mode, links, time and content, or each link's target.
LISTING = """for top in "$@"; do
  find $top -type d -exec stat -c '%n %F %a' {} +
  find $top ! -type d -exec stat -c '%N %F %a %h %s %Y' {} +
  find $top -type f -exec md5sum {} +
done | sort"""


@pytest.fixture(autouse=True)
def no_leftovers():
    yield
    h.delete("pods", "-A", "--selector=test=e2e")


@contextlib.contextmanager
def image_policy(**settings):
    h.pod_policy(images=settings)
    try:
        yield
    finally:
        h.pod_policy(images=None)


def new_image(name, *contents):
    """With layers that no cache has, and those layers."""
    added = [layering.layer([entry(text, content=os.urandom(50_000))]) for text in contents]
    return publishing.publish(name, [*publishing.base(), *added]), [blob for blob, _ in added]


def layer_file(blob, cache="sluice/lab1/images/format-2"):
    return layout.SHARED / cache / f"layer-{layering.digest_of(blob)[7:]}"


def waiting_reason(name, namespace="default"):
    return h.container_state(h.get("pod", name, "-n", namespace))["waiting"]["reason"]


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))]
)
def test_a_hundred_layers_give_the_same_tree_as_on_containerd(seed):
    tops = [f"t{number}" for number in range(20)]
    added = layering.random_layers(random.Random(seed), 99, tops)
    image = publishing.publish(f"layers:{seed}", [*publishing.base(), *map(layering.layer, added)])
    pods = [
        h.pod(name, "sh", "-c", LISTING, "sh", *tops, image=image, spec={"runtimeClassName": x})
        for name, x in (("here", "slurm"), ("there", None))
    ]
    h.apply(*pods)
    here, there = map(h.output_of, pods)
    assert here.splitlines() == there.splitlines()
    assert all(re.search(kind, here) for kind in ("symbolic link", "fifo", r"regular file \d+ 2 "))


def test_twenty_pods_share_one_pull_and_hold_no_allocation_meanwhile():
    image, blobs = new_image("twenty:1", "one", "two")
    names = [f"twenty-{number}" for number in range(20)]
    with image_policy(bridgePullMiB=0):
        gate = h.Gate("-N2 --exclusive").wait("RUNNING")
        for name in names:
            small = {"limits": {"memory": "128Mi"}}
            api.create("default", h.pod(name, "ls", "one", "two", image=image, resources=small))
        h.until("the news", lambda: "is queued" in " ".join(h.event_messages(names[-1], "Pulling")))
        # A bridge that restarts finds its job again.
        h.slurm("systemctl restart sluice-bridge")
        h.until_condition("slurmbridge", "hpc", status="True")
        (queued,) = h.slurm("squeue -h -t pending -o '%j %C %b'").splitlines()
        assert queued.startswith("pull-") and queued.endswith(" 1 N/A")
        assert waiting_reason(names[0]) == "ContainerCreating"
        gate.open()
        pods = [h.until_phase(name, "Succeeded", "Failed") for name in names]
    assert {body["status"]["phase"] for body in pods} == {"Succeeded"}
    assert list(map(publishing.fetches, blobs)) == [1, 1]
    assert h.slurm("squeue -h -t all -o %j").split().count(queued.split()[0]) == 1
    (status,) = pods[0]["status"]["containerStatuses"]
    assert status["imageID"] == f"lab.test/twenty@{publishing.digest_of(image)}"


def test_accounts_share_public_images_and_keep_private_ones():
    (public, (shared,)), (private, (own,)) = new_image("public:1", "a"), new_image("secret:1", "b")
    private = private.replace("lab.test", PRIVATE)
    login = dict(zip(("username", "password"), layout.REGISTRY_LOGIN, strict=True))
    data = {".dockerconfigjson": json.dumps({"auths": {PRIVATE: login}})}
    h.apply(h.thing("Secret", "login", type="kubernetes.io/dockerconfigjson", stringData=data))
    h.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team-b"}})
    with image_policy(shared={"path": "/shared/images", "account": "nobody"}):
        assert "is in the cache" in h.sluice("pull", public, private, "--secret=login").stdout
        fields = {"namespace": "team-b", "imagePullPolicy": "Never"}
        assert h.output_of(h.pod("second", "ls", "a", image=public, **fields)) == "a\n"
        refused = h.sluice("pull", private, "--namespace=team-b", check=False)
    assert refused.returncode == 1 and "401 Unauthorized" in refused.stderr
    assert publishing.fetches(shared) == 1
    assert [layer_file(blob, "images").exists() for blob in (shared, own)] == [True, False]
    assert [layer_file(blob).exists() for blob in (shared, own)] == [False, True]
    assert "denied" in h.slurm("touch /shared/images/layer-planted 2>&1 || true", "lab2")
    shutil.rmtree(layout.SHARED / "images")


def test_a_layer_that_is_harmed_while_its_pod_is_queued_heals_in_the_job():
    image, (blob,) = new_image("harmed:1", "file")
    gate = h.Gate("-N2 --exclusive").wait("RUNNING")
    h.apply(manifest := h.shell("harmed", "wc -c <file", image=image))
    h.until("its job", lambda: h.job_of(h.get("pod", "harmed")))
    with layer_file(blob).open("r+b") as file:
        file.write(bytes(9999))
    gate.open()
    assert h.output_of(manifest) == "50000\n"
    assert publishing.fetches(blob) == 2


def test_an_image_that_is_missing_takes_no_job_and_a_refused_job_leaves_the_pull_to_the_pod():
    h.apply(h.pod("missing", "true", image="lab.test/missing:1"))
    h.until("the failure", lambda: waiting_reason("missing") == "ErrImagePull")
    assert h.jobs_named_for(h.get("pod", "missing")) == []
    with image_policy(bridgePullMiB=0, jobOptions={"partition": "absent"}):
        assert h.output_of(h.pod("own", "ls", "a", image=new_image("own:1", "a")[0])) == "a\n"
    (told,) = h.until("the event", lambda: h.event_messages("own", "PullInJob"))
    assert "nvalid partition" in told


def test_a_node_with_no_fuse_unpacks_the_image():
    manifest = h.shell("unpacked", "touch /bin/new; ls /bin/new; id -u", image="lab.test/uid:1")
    with contextlib.ExitStack() as stack:
        for node in h.hosts_in("hpc-compute"):
            h.on(node, "chmod 600 /dev/fuse")
            stack.callback(h.on, node, "chmod 666 /dev/fuse")
        assert h.output_of(manifest) == "/bin/new\n1001\n"


def test_a_node_that_gives_user_namespaces_to_apptainer_alone_runs_images_too():
    """As AppArmor does. Here the runner is made to believe it."""
    h.output_of(h.pod("first", "true"))
    runners = list(layout.SHARED.glob("sluice/lab1/runners/*/slurm_bridge/runner/linux.py"))
    sources = [path.read_text() for path in runners]
    denial = "\n\ndef enter_own_users(*_):\n    raise PermissionError('denied')\n"
    try:
        for path, text in zip(runners, sources, strict=True):
            path.write_text(text + denial)
        assert h.output_of(h.shell("confined", "touch /new; whoami")) == "lab1\n"
    finally:
        for path, text in zip(runners, sources, strict=True):
            path.write_text(text)
