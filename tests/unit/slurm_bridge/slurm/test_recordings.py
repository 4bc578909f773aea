"""Output recorded from each supported Slurm release. docs/development.md says how."""

import json

import pytest

from tests import conformance


@pytest.mark.parametrize("release", ["22.05", "24.11", "26.05"])
def test_the_parsers_read_each_release(release):
    conformance.check_output(
        json.loads((conformance.RECORDINGS / f"slurm-{release}.json").read_text())
    )
