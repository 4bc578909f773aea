"""What test modules share belongs in a helper module beside them."""

import ast

import pytest

from tests.support import ROOT


def imported(source):
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = "tests" + "." * node.level if node.level else ""
            found += [f"{module}{node.module or ''}.{alias.name}" for alias in node.names]
    return found


def imported_tests(source):
    return [name for name in imported(source) if name.startswith("tests.") and ".test_" in name]


def test_the_benchmarks_are_imported_only_by_their_own_tests():
    folders = {
        file.parent
        for file in (ROOT / "tests").rglob("*.py")
        if any(name.startswith("benchmarks.") for name in imported(file.read_bytes()))
    }
    assert folders == {ROOT / "tests/unit/benchmarks"}


def test_no_test_module_is_imported():
    files = (ROOT / "tests").rglob("*.py")
    found = {str(file): imported_tests(file.read_bytes()) for file in files}
    assert found and {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "noticed"),
    [
        ("import tests.unit.test_a", True),
        ("from tests.unit.test_a import b", True),
        ("def late():\n    from tests.unit import (b, test_a)", True),
        ("from . import test_a", True),
        ("from tests.unit import builders", False),
        ("from aiohttp import test_utils", False),
    ],
)
def test_each_way_to_import_one_is_noticed(source, noticed):
    assert bool(imported_tests(source)) == noticed
