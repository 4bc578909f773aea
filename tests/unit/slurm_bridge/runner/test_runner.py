"""The runner's rules. Its namespaces need a real node, so tests/e2e has those."""

import concurrent.futures
import os
import subprocess
import sys

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_bridge.runner import scratch
from slurm_bridge.runner.inputs import environment, projections, shared_paths
from slurm_bridge.runner.lifecycle import actions, policies, probes, runtimes
from slurm_bridge.runner.network.handle import PodNetwork
from slurm_bridge.runner.sandbox import apptainer
from slurm_bridge.server.jobs import spool_worker, spools


def kubernetes_expand(text, variables):
    """The rule as Kubernetes states it, a character at a time."""
    output, at = "", 0
    while at < len(text):
        pair, close = text[at : at + 2], text.find(")", at)
        if pair == "$(" and close > 0:
            output += variables.get(text[at + 2 : close], text[at : close + 1])
            at = close + 1
        else:
            output += "$" if pair == "$$" else pair if pair[0] == "$" else pair[0]
            at += 2 if pair[0] == "$" else 1
    return output


@given(st.lists(st.sampled_from(["$", "(", ")", "A", "$(A)", "$(B)", " "])).map("".join))
def test_references_expand_as_in_kubernetes(text):
    assert environment.expand(text, {"A": "$(A)$$"}) == kubernetes_expand(text, {"A": "$(A)$$"})


@pytest.mark.parametrize(
    ("command", "args", "argv"),
    [([], [], ["e", "c"]), ([], ["a"], ["e", "a"]), (["x"], [], ["x"]), (["x"], ["a"], ["x", "a"])],
)
def test_the_entrypoint_rules(command, args, argv):
    assert runtimes.entrypoint(command, args, {"Entrypoint": ["e"], "Cmd": ["c"]}) == argv


def test_an_image_is_unpacked_only_for_ids_that_its_mount_cannot_take():
    assert apptainer.flags_for(2**31 - 1, 100) == []
    assert apptainer.flags_for(2**31, 100) == apptainer.flags_for(100, 2**31) == ["--unsquash"]


def test_the_back_off_doubles_to_five_minutes_and_is_forgotten_after_a_good_run():
    back_off = policies.BackOff()
    assert [back_off.after(1) for _ in range(8)] == [0, 10, 20, 40, 80, 160, 300, 300]
    assert [back_off.after(601), back_off.after(1)] == [0, 10]


@given(st.lists(st.booleans(), min_size=1), st.integers(1, 3), st.integers(1, 3))
def test_a_probe_decides_only_after_enough_like_results_in_a_row(results, passes, failures):
    streak = probes.Streak({"successThreshold": passes, "failureThreshold": failures})
    needed = passes if results[-1] else failures
    decided = [streak.decides(result) for result in results][-1]
    assert decided == (results[-needed:] == [results[-1]] * needed)


def test_the_grpc_probe_speaks_to_a_real_server():
    def check(request, context):
        if request[2:] == b"absent":
            context.abort(grpc.StatusCode.NOT_FOUND, "")
        return b"\x08\x02" if request[2:] == b"sick" else b"\x08\x01"

    methods = {"Check": grpc.unary_unary_rpc_method_handler(check)}
    handler = grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    network = PodNetwork({"modules": []}, "127.0.0.1", [], [])
    try:
        for service in (None, "x" * 200):
            actions.check_health({"port": port, "service": service}, network, 10)
        for service in ("sick", "absent"):
            with pytest.raises(OSError, match=r"unhealthy|no gRPC"):
                actions.check_health({"port": port, "service": service}, network, 10)
    finally:
        server.stop(0).wait()


VERSIONS = st.lists(
    st.dictionaries(st.sampled_from(["a", "b", "c/d", "c/e"]), st.text("xé")), min_size=1
)


@given(VERSIONS)
def test_a_projection_holds_exactly_its_last_version(tmp_path_factory, versions):
    folder = tmp_path_factory.mktemp("volume")
    for version in versions:
        files = {path: {"mode": 0o440, "value": {"text": text}} for path, text in version.items()}
        projections.write(str(folder), files, environment.Facts())
    assert {path: (folder / path).read_text() for path in version} == version
    assert len(list(folder.iterdir())) == len({path[0] for path in version}) + 2


def test_the_most_specific_rule_decides_and_the_spool_is_hidden(tmp_path):
    (tmp_path / "fixed").mkdir()
    (tmp_path / "spool").mkdir()
    top, spool = str(tmp_path), [str(tmp_path / "spool")]
    rules = [{"path": top, "readOnly": False}, {"path": f"{top}/fixed", "readOnly": True}]
    whole = shared_paths.mount_of(top, rules, spool)
    assert (whole.read_only, whole.hidden, whole.frozen) == (False, ["spool"], ["fixed"])
    assert shared_paths.mount_of(f"{top}/fixed/a", rules, spool).read_only
    with pytest.raises(PermissionError):
        shared_paths.mount_of(f"{top}/spool/pods", rules, spool)


def test_only_the_folder_of_a_dead_runner_is_swept(tmp_path):
    live, dead, kept = (
        scratch.create(str(tmp_path)),
        tmp_path / f"sluice-pod-{os.uname().nodename}_dead",
        tmp_path / "kept",
    )
    (dead / "closed").mkdir(parents=True)
    kept.mkdir()
    (kept / "file").touch()
    (dead / "closed/link").symlink_to(kept)
    (dead / "closed").chmod(0)
    for folder in (live, dead):
        os.utime(folder, (0, 0))
    scratch.sweep(str(tmp_path))
    assert os.path.exists(live) and (kept / "file").exists() and not dead.exists()  # noqa: PTH110


def test_the_runner_starts_from_its_own_folder_alone(tmp_path):
    runner = spool_worker.runner(str(tmp_path / "pods/uid"))
    command = [sys.executable, *spools.PYTHON[1:], runner, tmp_path, "relay"]
    done = subprocess.run(command, capture_output=True, text=True, cwd="/")
    assert done.stderr.startswith("The pod is not running")


def test_a_job_whose_pod_is_gone_removes_the_folder_that_slurm_made_again(tmp_path):
    code = "from slurm_bridge.runner import main; main.main()"
    for files, stays in ((["runner.out"], False), (["runner.out", "started"], True)):
        (spool := tmp_path / str(stays)).mkdir()
        for name in files:
            (spool / name).touch()
        done = subprocess.run([sys.executable, "-c", code, spool], capture_output=True)
        assert (done.returncode, spool.exists()) == (1, stays)


def test_a_path_is_not_mounted_while_a_private_folder_in_it_cannot_be_covered(tmp_path):
    rules = [{"path": str(tmp_path), "readOnly": False}]
    with pytest.raises(PermissionError, match="volumeDir"):
        shared_paths.mount_of(str(tmp_path), rules, [f"{tmp_path}/volumes/lab1"])
