import re

import typer.main
from typer.testing import CliRunner

from sluice.cli.main import app


def test_the_help_lists_each_command_once_in_a_section():
    sections = CliRunner().invoke(app, ["--help"]).output.partition("Try it:")[2]
    listed = re.findall(r"^  ([a-z]+)  ", sections, re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)


def test_the_version_is_an_option_and_a_command():
    option, command = (CliRunner().invoke(app, [word]) for word in ("--version", "version"))
    assert option.exit_code == 0 and re.fullmatch(r"\d+\.\d+\.\d+\n", option.output)
    assert option.output == command.output
