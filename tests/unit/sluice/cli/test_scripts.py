import pytest
import yaml
from typer.testing import CliRunner

from sluice.cli.main import app
from sluice.cli.scripts import submitting
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, NotFound
from vkubelet.mapping import submissions


@pytest.mark.parametrize(
    ("words", "args"),
    [("-N1 - a -- b", "a -- b"), ("-N1 -- - --image -- b", "--image -- b"), ("- a --image x", "a")],
)
def test_a_script_keeps_its_arguments(words, args):
    done = CliRunner().invoke(app, ["convert", *words.split()], input="#!/bin/sh\n")
    (container,) = yaml.safe_load(done.stdout)["spec"]["template"]["spec"]["containers"]
    assert container["args"] == args.split()


class FakeApi:
    """Takes a Job, and then has neither it nor a pod."""

    def __init__(self, error):
        self.error = error

    async def create(self, kind, body):
        return body | {"metadata": {"name": "job-a", "namespace": "lab", "uid": "1"}}

    async def items(self, kind, namespace, **selectors):
        return []

    async def find(self, kind, key):
        return None

    async def request(self, method, path, query):
        raise self.error


@pytest.mark.parametrize(
    ("error", "words"),
    [(NotFound(404, ""), "job-a has been deleted"), (ApiError(0, "No answer"), "job-a is left")],
)
async def test_the_wait_for_slurm_ends_with_what_has_become_of_the_job(error, words, monkeypatch):
    monkeypatch.setattr(submitting, "_PODLESS_SECONDS", -1)
    submission = submissions.read(b"true", "job", submissions.Shell("/work"))
    with pytest.raises(SluiceError, match=words):
        await submitting.submit(FakeApi(error), "lab", submission, None)
