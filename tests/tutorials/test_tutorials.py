"""The tutorials that need only the lab. tests/kind follows the others."""

import pytest

from tests.e2e import harness as h
from tests.tutorials import following


@pytest.mark.parametrize("page", ["first-attach.md", "try-the-lab.md"])
def test_each_command_prints_what_the_page_shows(page):
    h.sluice("lab", "down")
    try:
        with following.shell() as shell:
            shell.follow(*following.sections(page).values())
    finally:
        h.sluice("lab", "down")
