import json

from slurm_bridge.protocol import bridge_pb2 as pb
from tests.unit import builders
from tests.unit.vkubelet.fake_kubelet import has_job, shown

Stage = pb.PullState


def waiting(pod):
    return [x["state"]["waiting"]["reason"] for x in pod["status"]["containerStatuses"]]


async def test_pods_wait_outside_slurm_and_ask_once_for_their_image(kubelet, pass_time):
    kubelet.bridge.images["big"] = Stage(stage=Stage.PULLING, message="in Slurm job 7")
    for number in range(6):
        kubelet.add_pod(f"p{number}", image="big")
    await kubelet.settle()
    assert (kubelet.bridge.tries, waiting(kubelet.pod("p5"))) == (0, ["ContainerCreating"])
    assert len(kubelet.bridge.pulls) <= 3
    del kubelet.bridge.images["big"]
    await pass_time(1)
    assert all(has_job(kubelet.pod(f"p{number}")) for number in range(6))


async def test_a_pod_whose_image_fails_shows_why_and_goes_on_once_it_is_there(kubelet, pass_time):
    first = builders.pod()["spec"]["containers"][0] | {"name": "first"}
    kubelet.add_pod("p", image="late", spec={"initContainers": [first]})
    for stage, reason in ((Stage.FAILED, "ErrImagePull"), (Stage.BACKING_OFF, "ImagePullBackOff")):
        kubelet.bridge.images["late"] = Stage(stage=stage, message="404")
        await pass_time(2)
        assert (waiting(kubelet.pod("p")), kubelet.bridge.tries) == ([reason], 0)
    kubelet.bridge.images["late"] = Stage(stage=Stage.LEFT_TO_POD)
    await pass_time(2)
    assert has_job(kubelet.pod("p"))


async def test_a_pull_is_charged_as_its_pod_is_but_takes_none_of_its_size(kubelet):
    options = {"account": "physics", "exclusive": "true", "gres": "gpu:8"}
    images = {"jobOptions": {"partition": "transfer"}, "bridgePullMiB": 1}
    kubelet.set_policy(accounts={"*": "ada"}, sbatch={"*": {"defaults": options}}, images=images)
    kubelet.add_pod("p", metadata={"annotations": {"sluice.dev/pull-only": "true"}})
    await kubelet.settle()
    (request,) = kubelet.bridge.pulls
    assert dict(request.options) == {"account": "physics", "partition": "transfer"}
    assert (request.most_bytes, json.loads(request.order)["logins"]) == (1 << 20, [])
    assert (shown(kubelet.pod("p")), kubelet.bridge.tries) == (("Succeeded", "Pulled"), 0)


async def test_no_pod_runs_as_the_account_of_the_shared_cache(kubelet):
    kubelet.set_policy(accounts={"*": "Ada"}, images={"shared": {"path": "/i", "account": "ada"}})
    kubelet.add_pod("p")
    await kubelet.settle()
    assert shown(kubelet.pod("p")) == ("Failed", "AccountNotAllowed")


async def test_a_pull_that_the_bridge_refuses_is_no_success(kubelet):
    kubelet.bridge.images["any"] = Stage(stage=Stage.REFUSED, message="There is no such account.")
    kubelet.add_pod("p", image="any", metadata={"annotations": {"sluice.dev/pull-only": "true"}})
    await kubelet.settle()
    status = kubelet.pod("p")["status"]
    assert (status["phase"], status["message"]) == ("Failed", "There is no such account.")
