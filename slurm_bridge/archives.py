"""Packs Python modules into a zip file that `python3 FILE` runs."""

from __future__ import annotations

import importlib.util
import io
import pathlib
import zipfile
from collections.abc import Iterable, Iterator


def pack(modules: Iterable[str], main: str, extra: dict[str, bytes] | None = None) -> bytes:
    """The same sources always give the same bytes, so a digest names a version."""
    files = {"__main__.py": f"from {main} import main\nmain()\n".encode(), **(extra or {})}
    for module in modules:
        parents = module.split(".")[:-1]
        for depth in range(len(parents)):
            files.setdefault("/".join([*parents[: depth + 1], "__init__.py"]), b"")
        files.update(sources(module))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def sources(module: str) -> Iterator[tuple[str, bytes]]:
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module)
    origin, inside = pathlib.Path(spec.origin), module.replace(".", "/")
    if spec.submodule_search_locations is None:
        yield f"{inside}.py", origin.read_bytes()
        return
    for path in origin.parent.rglob("*.py"):
        yield f"{inside}/{path.relative_to(origin.parent)}", path.read_bytes()
