"""Finds config/ and examples/: inside an installed package, or at the top of a checkout."""

import pathlib

_PACKAGE = pathlib.Path(__file__).parents[1]
_HOME = _PACKAGE if (_PACKAGE / "config").is_dir() else _PACKAGE.parent

CONFIG = _HOME / "config"
EXAMPLES = _HOME / "examples"
